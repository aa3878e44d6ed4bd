"""Matrix multiplication."""

from __future__ import annotations

from typing import Any

import lect
import lect_kernel as kernel
from lect import LectError, Size, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.shapes import broadcast_element, broadcast_shapes, common_element


def matmul_sizes(a: Tensor, b: Tensor) -> tuple[tuple[Size, ...], Size, Size, Size]:
    """The batch shape, rows, depth and columns of `matmul(a, b)`."""
    message = f"cannot multiply {list(a.shape)} by {list(b.shape)}"
    if a.ndim < 2 or b.ndim < 2:
        raise LectError(f"{message}: both must have two axes or more")
    depth = lect.require_equal(a.shape[-1], b.shape[-2], message)
    return broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], depth, b.shape[-1]


@NnDialect.op
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product over the last two axes. The axes before them broadcast."""
    common_element(a, b, kinds="iufc")
    batch, rows, depth, columns = matmul_sizes(a, b)

    def element(*indices: Any) -> kernel.Scalar:
        *at, i, j = indices
        return kernel.sum(
            depth, lambda k: broadcast_element(a, [*at, i, k]) * broadcast_element(b, [*at, k, j])
        )

    return kernel.compute([*batch, rows, columns], element)
