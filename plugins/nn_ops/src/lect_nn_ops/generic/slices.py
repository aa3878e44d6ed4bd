"""Slice updates, which write only the slice."""

from __future__ import annotations

import lect
from lect import Size, Tensor
from lect_kernel import experimental as kx
from lect_nn_ops.generic.lines import is_real
from lect_nn_ops.ops import scatter
from lect_nn_ops.shapes import normalize_axis, replaced


@lect.traced
def update_slice(
    x: Tensor, update: Tensor, *, start: Size, axis: int, context: kx.LoweringContext
) -> Tensor:
    starts = replaced([0] * x.ndim, normalize_axis(axis, x.ndim), start)
    return kx.write_slice(x, update, starts, context.machine.vector_bytes)


KERNELS = [lect.Kernel(scatter.update_slice, update_slice, when=is_real)]
