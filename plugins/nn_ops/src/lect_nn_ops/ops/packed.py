"""A matmul and a look-up that decode their weights as they read them.

`optimize` makes these from the plain ops. Their bodies are single formulas, so that the weights
stay packed on a target that has no kernel for them too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import lect
import lect_kernel as kernel
from lect import LectError, Size, Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div
from lect_nn_ops.block_type import BlockType
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.indexing import gather, iota
from lect_nn_ops.shapes import common_element, normalize_axis, require_rank


class PackedMatrix(NamedTuple):
    """The operands that stand for a `[columns, depth]` matrix."""

    weights: Tensor
    group: int
    scale: Tensor | None
    zero: Tensor | None
    offset: Tensor | None

    @classmethod
    def of(cls, weights: Tensor, *terms: Tensor | None, axis: int, group: int) -> PackedMatrix:
        given = [x for x in terms if x is not None]
        if any(x.ndim != 2 for x in (weights, *given)) or group < 1:
            raise LectError(
                "takes matrices of weights and of their terms, and a group of 1 or more"
            )
        is_last = normalize_axis(axis, 2) == 1
        if isinstance(weights.element_type, BlockType):
            if given or not is_last:
                raise LectError("blocks lie along the last axis, and have their own scales")
        elif any(x.element_type.kind not in "iuf" for x in (weights, *given)):
            raise LectError("takes blocks, integers or floats")
        turned = [x if x is None or is_last else x.T for x in terms]
        matrix = cls(weights if is_last else weights.T, group, *turned)
        columns, depth = matrix.shape
        for x in (x for x in turned if x is not None):
            for extent, wanted in zip(x.shape, (columns, ceil_div(depth, group)), strict=True):
                if extent != 1:
                    lect.require_equal(extent, wanted, f"{x.type} does not suit groups of {group}")
        return matrix

    @property
    def shape(self) -> tuple[Size, Size]:
        element, (columns, count) = self.weights.element_type, self.weights.shape
        return columns, count * (element.size if isinstance(element, BlockType) else 1)

    def reader(self) -> Callable[[Scalar, Scalar], Scalar]:
        """From a column and a position along it to that weight, in a formula."""
        if isinstance(format := self.weights.element_type, BlockType):
            data, size = kx.as_bytes(self.weights), format.size
            return lambda n, k: format.value(lambda at: data[n, k // size, at], k % size)

        def weight(n: Scalar, k: Scalar) -> Scalar:
            def served(x: Tensor) -> Scalar:
                at = [
                    0 if m == 1 else i for m, i in zip(x.shape, (n, k // self.group), strict=True)
                ]
                return kernel.element(x, at).astype(np.float32)

            value = kernel.element(self.weights, [n, k]).astype(np.float32)
            value = value if self.zero is None else value - served(self.zero)
            value = value if self.scale is None else value * served(self.scale)
            return value if self.offset is None else value + served(self.offset)

        return weight

    def checked(self, indices: Tensor) -> Tensor:
        """Indices of columns, counted from the start. One that is out of range is an error."""
        return gather(iota(count=self.shape[0]), indices)


@NnDialect.op
def packed_matmul(
    a: Tensor,
    weights: Tensor,
    scale: Tensor | None = None,
    zero_point: Tensor | None = None,
    offset: Tensor | None = None,
    *,
    axis: int,
    group: int = 1,
) -> Tensor:
    """Floats times the matrix `(weights - zero_point) * scale + offset`, summed along `axis`.

    The weights are numbers, or blocks along their last axis. Each element of the other three
    serves `group` weights along `axis`, and an extent of 1 broadcasts. The matrix is in f32.
    """
    element = common_element(a, kinds="f")
    matrix = PackedMatrix.of(weights, scale, zero_point, offset, axis=axis, group=group)
    require_rank(a, 1)
    (columns, depth), weight = matrix.shape, matrix.reader()
    lect.require_equal(a.shape[-1], depth, f"cannot multiply {list(a.shape)} by {depth} weights")
    return kernel.compute(
        [*a.shape[:-1], columns],
        lambda *i: kernel.sum(depth, lambda k: a[*i[:-1], k] * weight(i[-1], k)),
        element,
    )


@NnDialect.op
def packed_gather(
    indices: Tensor,
    weights: Tensor,
    scale: Tensor | None = None,
    zero_point: Tensor | None = None,
    offset: Tensor | None = None,
    *,
    axis: int,
    group: int = 1,
) -> Tensor:
    """For each index, the weights that `packed_matmul` would sum over for that column, in f32.

    It reads them where that op's kernel keeps them, so weights that both use are held once.
    """
    matrix = PackedMatrix.of(weights, scale, zero_point, offset, axis=axis, group=group)
    columns, weight = matrix.checked(indices), matrix.reader()
    return kernel.compute(
        [*indices.shape, matrix.shape[1]], lambda *i: weight(kernel.element(columns, i[:-1]), i[-1])
    )
