"""A merge sort with a block of threads for each line.

In a pass, each element finds its place in the merged run by a binary search in the other run.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
from lect import Operation, Tensor, sizes
from lect_kernel import Scalar, scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div
from lect_nn_ops.generic.lines import as_lines, goes_before, merge_passes
from lect_nn_ops.ops import sorting

_BLOCK = 256
_SHORT_LINE = 32


@lect.traced
def argsort(x: Tensor, *, axis: int, descending: bool) -> Any:
    lines = as_lines(x, axis)
    outer, count, inner = lines.shape

    def task(orders: kx.Memory, row: Scalar, column: Scalar, thread: Scalar) -> None:
        def own_positions() -> Any:
            for chunk in kx.loop(ceil_div(count, _BLOCK)):
                for _ in kx.when(chunk * _BLOCK + thread < count):
                    yield chunk * _BLOCK + thread
            kx.intrinsic("barrier")

        def merge(at: Scalar, level: Scalar, side: Scalar) -> None:
            run, source = scalar(1, np.int64) << level, orders[side, row, at, column]
            start, other = at - (at & (run - 1)), (at - (at & (run - 1))) ^ run
            key, passed = lines[row, source, column], kx.Variable(0, np.int64)
            for step in kx.loop(level + 1):
                reach = passed.value + (run >> step)
                for _ in kx.when((reach <= run) & (other + reach <= count)):
                    rival = lines[row, orders[side, row, other + reach - 1, column], column]
                    # Of equal keys, those of the earlier run come first.
                    is_earlier = kx.where(
                        other < start,
                        ~goes_before(key, rival, descending),
                        goes_before(rival, key, descending),
                    )
                    passed.value = kx.where(is_earlier, reach, passed.value)
            orders[1 - side, row, kx.minimum(start, other) + at - start + passed.value, column] = (
                source
            )

        passes = kx.Variable(0, np.int64)
        for level in kx.loop(merge_passes(count)):
            passes.value += (scalar(1, np.int64) << level) < count
        for at in own_positions():  # The sides alternate, and the last pass writes the first.
            orders[passes.value % 2, row, at, column] = at
        for level in kx.loop(passes.value):
            for at in own_positions():
                merge(at, level, (passes.value - level) % 2)

    type = x.ir_context.foundation.tensor_type([2, *lines.shape], np.int64)
    return kx.launch(task, type, tasks=[outer, inner, _BLOCK], work=0)[0].reshape(x.shape)


def _is_long(op: Operation) -> bool:
    return not sizes.nonnegative(_SHORT_LINE - op.result.type.shape[op.attribute("axis")])


KERNELS = [lect.Kernel(sorting.argsort, argsort, when=_is_long)]
