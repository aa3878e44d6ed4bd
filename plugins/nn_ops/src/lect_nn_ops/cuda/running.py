"""Running sums and products of long lines, with a block of threads for each line.

A scan gives a line one thread, which suits only many lines that lie side by side in memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import lect
from lect import Operation, Tensor, sizes
from lect_kernel import Scalar, scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div
from lect_nn_ops.generic.lines import as_lines, is_real, total_type
from lect_nn_ops.ops import sums
from lect_nn_ops.shapes import normalize_axis

_WARP, _BLOCK = 32, 256
_WARPS = _BLOCK // _WARP
_ITEMS = 4  # Consecutive elements of one thread.
_SHORT_LINE = 64
_ENOUGH_LINES = 4096


def _wants_blocks(op: Operation) -> bool:
    shape = op.result.type.shape
    axis = normalize_axis(op.attribute("axis"), len(shape))
    side_by_side = sizes.product(shape[axis + 1 :])
    lines = kx.typical(sizes.product(shape[:axis]) * side_by_side)
    is_short = sizes.nonnegative(_SHORT_LINE - shape[axis])
    return is_real(op) and not is_short and (side_by_side == 1 or lines < _ENOUGH_LINES)


def _across_warp(combine: Callable[..., Any], total: Scalar, identity: Scalar, lane: Scalar) -> Any:
    """What the lanes before this one come to, and what all do. Each round doubles the groups."""
    before = identity
    for distance in (1 << k for k in range(_WARP.bit_length() - 1)):
        other = kx.intrinsic("exchange", total, np.int32(distance), dtype=total.dtype)
        before = kx.where(lane // distance % 2 == 1, combine(other, before), before)
        total = combine(total, other)
    return before, total


def _by_blocks(combine: np.ufunc) -> lect.traced:
    def running(x: Tensor, *, axis: int, exclusive: bool, reverse: bool) -> Tensor:
        lines, dtype = as_lines(x, axis), total_type(x, axis)
        outer, count, inner = lines.shape

        def task(result: kx.Memory, row: Scalar, column: Scalar, thread: Scalar) -> None:
            identity, warp = scalar(combine.identity, dtype), thread // _WARP
            # Chunks use the two halves in turn, so that one barrier is enough for each.
            warp_totals = kx.scratch([2, _WARPS], identity.element, shared=True)
            carry = kx.Variable(identity)
            for chunk in kx.loop(ceil_div(count, _BLOCK * _ITEMS)):
                steps = [(chunk * _BLOCK + thread) * _ITEMS + k for k in range(_ITEMS)]
                keys = [[row, count - 1 - t if reverse else t, column] for t in steps]
                terms = [
                    kx.where(
                        t < count, scalar(kx.memory(lines).read(key, t < count), dtype), identity
                    )
                    for t, key in zip(steps, keys, strict=True)
                ]
                own = list(itertools.accumulate(terms, combine, initial=identity))
                before, total = _across_warp(combine, own[-1], identity, thread % _WARP)
                for _ in kx.when(thread % _WARP == 0):
                    warp_totals[chunk % 2, warp] = total
                kx.intrinsic("barrier")
                start = reached = carry.value
                for other in range(_WARPS):
                    reached = combine(reached, warp_totals[chunk % 2, other])
                    start = kx.where(warp > other, reached, start)
                carry.value, start = reached, combine(start, before)
                for t, key, part in zip(steps, keys, own[not exclusive :], strict=False):
                    result.write(key, combine(start, part), t < count)

        return kx.launch(task, lines.type, tasks=[outer, inner, _BLOCK], work=0).reshape(x.shape)

    return lect.traced(running)


KERNELS = [
    lect.Kernel(sums.cumsum, _by_blocks(np.add), when=_wants_blocks),
    lect.Kernel(sums.cumprod, _by_blocks(np.multiply), when=_wants_blocks),
]
