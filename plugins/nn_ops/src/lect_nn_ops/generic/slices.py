"""Slice updates, which write only the slice."""

from __future__ import annotations

import lect
from lect import Size, Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div
from lect_nn_ops.generic.lines import is_real
from lect_nn_ops.ops import scatter
from lect_nn_ops.shapes import normalize_axis, replaced

_VECTORS_A_TASK = 4


@lect.traced
def update_slice(
    x: Tensor, update: Tensor, *, start: Size, axis: int, context: kx.LoweringContext
) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    width = max(context.machine.vector_bytes // x.element_type.carrier.dtype.itemsize, 1)
    (*rows, columns), span = update.shape, width * _VECTORS_A_TASK

    def task(result: kx.Memory, *indices: Scalar) -> None:
        *row, block = indices
        for i, mask in kx.vectors(kx.minimum(columns - block * span, span), width):
            at = [*row, block * span + i]
            new = kx.memory(update).read(at, mask)
            result.write(replaced(at, axis, start + at[axis]), new, mask)

    return kx.update(task, x, tasks=[*rows, ceil_div(columns, span)], work=update.size * 4 // width)


KERNELS = [lect.Kernel(scatter.update_slice, update_slice, when=is_real)]
