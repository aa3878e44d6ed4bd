"""The best few of a long line, by insertion into a sorted list that most elements never enter."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
from lect import Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div
from lect_nn_ops.generic.lines import as_lines, goes_before
from lect_nn_ops.ops import sorting
from lect_nn_ops.ops.indexing import gather_elements
from lect_nn_ops.shapes import normalize_axis, replaced

_MOST_KEPT = 64  # Every element of a sorted line enters, and this many steps cost as a sort does.


@lect.traced
def top_k(x: Tensor, *, k: int, axis: int, largest: bool, context: kx.LoweringContext) -> Any:
    axis, lines, carrier = normalize_axis(axis, x.ndim), as_lines(x, axis), x.element_type.carrier
    outer, count, inner = lines.shape
    width = max(context.machine.vector_bytes // carrier.dtype.itemsize, 1) if inner == 1 else 1

    def task(result: kx.Memory, row: Scalar, column: Scalar) -> None:
        # The place after the last takes what drops out.
        keys, order = kx.scratch([k + 1], carrier), kx.scratch([k + 1], np.int64)

        def enters(key: Scalar, position: Scalar) -> Any:
            return (position < k) | goes_before(key, keys[k - 1], largest)

        def insert(key: Scalar, position: Scalar) -> None:
            place = kx.Variable(kx.minimum(position, k), np.int64)
            for step in kx.loop(k):
                j = k - 1 - step
                for _ in kx.when((j < position) & goes_before(key, keys[j], largest)):
                    keys[j + 1], order[j + 1], place.value = keys[j], order[j], j
            keys[place.value], order[place.value] = key, position

        for j in kx.loop(k):
            keys[j] = 0
        for block in kx.loop(ceil_div(count, width)):
            start = block * width
            mask = kx.first_lanes(count - start, width)
            vector = kx.memory(lines).read([row, start + kx.lanes(width), column], mask)
            for _ in kx.when(enters(vector, start)):
                for i in kx.loop(kx.minimum(count - start, width)):
                    key = lines[row, start + i, column]
                    for _ in kx.when(enters(key, start + i)):
                        insert(key, start + i)
        for j in kx.loop(k):
            result[row, j, column] = order[j]

    type = x.ir_context.foundation.tensor_type([outer, k, inner], np.int64)
    found = kx.launch(task, type, tasks=[outer, inner], work=x.size + outer * inner * 8 * k * k)
    indices = found.reshape(replaced(x.shape, axis, k))
    return gather_elements(x, indices, axis=axis), indices


def takes_few(op: lect.Operation) -> bool:
    k, count = op.attribute("k"), op.operands[0].type.shape[op.attribute("axis", -1)]
    return isinstance(k, int) and 0 < k <= _MOST_KEPT and not sizes.nonnegative(2 * k - count)


KERNELS = [lect.Kernel(sorting.top_k, top_k, when=takes_few)]
