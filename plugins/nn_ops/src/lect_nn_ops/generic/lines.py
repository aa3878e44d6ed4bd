"""Kernels that walk one axis in order: running sums and products, and sorting."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar, scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div
from lect_nn_ops.ops import sorting, sums
from lect_nn_ops.shapes import normalize_axis

_SHORT_LINE = 32  # Longer running sums and products are kept in f64.
_CYCLES_A_STEP = 4  # Each step waits for the one before it.


def as_lines(x: Tensor, axis: int) -> Tensor:
    """x with three axes: those before `axis`, that one, and those after it."""
    axis = normalize_axis(axis, x.ndim)
    return x.reshape(
        sizes.product(x.shape[:axis]), x.shape[axis], sizes.product(x.shape[axis + 1 :])
    )


def total_type(x: Tensor, axis: int) -> Any:
    """What running totals are kept in. Each is an output, so they cannot be taken in blocks."""
    is_long = x.element_type.kind == "f" and not sizes.nonnegative(_SHORT_LINE - x.shape[axis])
    return np.float64 if is_long else x.element_type.carrier


def _running(combine: np.ufunc) -> lect.traced:
    def running(x: Tensor, *, axis: int, exclusive: bool, reverse: bool) -> Tensor:
        def step(carried: tuple[Scalar, Scalar], *at: Scalar) -> tuple[Scalar, Scalar]:
            before = carried[0]
            total = combine(before, kernel.element(x, at))
            return total, scalar(before if exclusive else total, x.element_type)

        initial, dtypes = (combine.identity,) * 2, (total_type(x, axis), x.element_type)
        return kernel.scan(
            x.shape, step, axis=axis, initial=initial, reverse=reverse, dtype=dtypes
        )[1]

    return lect.traced(running)


def merge_passes(count: Size) -> int:
    """How many doublings take runs of one element to `count`, at most."""
    return max(count - 1, 0).bit_length() if isinstance(count, int) else 62


def goes_before(a: Scalar, b: Scalar, descending: bool) -> Any:
    a, b = (b, a) if descending else (a, b)
    return (a < b) | (np.isnan(b) & ~np.isnan(a))


@lect.traced
def argsort(x: Tensor, *, axis: int, descending: bool) -> Any:
    """A merge sort from the bottom up, between two buffers, with no branch on the data."""
    lines = as_lines(x, axis)
    outer, count, inner = lines.shape

    def task(result: kx.Memory, row: Scalar, column: Scalar) -> None:
        keys, order = (
            kx.scratch([2, count], x.element_type.carrier),
            kx.scratch([2, count], np.int64),
        )

        def merge(side: Scalar, start: Scalar, run: Scalar) -> None:
            middle, end = kx.minimum(start + run, count), kx.minimum(start + 2 * run, count)
            left, right = kx.Variable(start), kx.Variable(middle)
            for k in kx.loop(end - start):
                i, j = left.value, right.value
                right_key, left_key = (keys[side, kx.minimum(at, end - 1)] for at in (j, i))
                overtakes = goes_before(right_key, left_key, descending)
                from_right = (i == middle) | ((j < end) & overtakes)
                source = kx.where(from_right, j, i)
                keys[1 - side, start + k] = keys[side, source]
                order[1 - side, start + k] = order[side, source]
                left.value, right.value = i + ~from_right, j + from_right

        for k in kx.loop(count):
            keys[0, k], order[0, k] = lines[row, k, column], k
        passes = kx.Variable(0, np.int64)
        for level in kx.loop(merge_passes(count)):
            run = scalar(1, np.int64) << level
            for _ in kx.when(run < count):
                for pair in kx.loop(ceil_div(count, 2 * run)):
                    merge(level % 2, pair * 2 * run, run)
                passes.value = level + 1
        side = passes.value % 2
        for k in kx.loop(count):
            result[row, k, column] = order[side, k]

    type = x.ir_context.foundation.tensor_type(lines.shape, np.int64)
    work = x.size * min(merge_passes(count), 10) * 2 * _CYCLES_A_STEP
    return kx.launch(task, type, tasks=[outer, inner], work=work).reshape(x.shape)


def is_real(op: lect.Operation) -> bool:
    """Native code has no complex numbers."""
    return bool(op.result.type.element_type.kind != "c")


KERNELS = [
    lect.Kernel(sums.cumsum, _running(np.add), when=is_real),
    lect.Kernel(sums.cumprod, _running(np.multiply), when=is_real),
    lect.Kernel(sorting.argsort, argsort),
]
