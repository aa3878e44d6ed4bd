"""Scatters, in place. A thread owns a chunk of one line of the result: it goes through the line's
updates in order, and applies those that land there. No two threads meet."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar, scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div
from lect_nn_ops.cpu.scatter import COMBINE, checked, checked_row, rounding_once
from lect_nn_ops.generic.lines import is_real
from lect_nn_ops.ops import scatter
from lect_nn_ops.ops.indexing import index_depth
from lect_nn_ops.shapes import normalize_axis

_THREADS = 1 << 16
_SHORTEST_CHUNK = 16


def _scattered(
    x: Tensor,
    axes: range,
    reduction: str,
    updates: Callable[[Scalar, Scalar], Iterator[tuple[Size, Any]]],
) -> Tensor:
    """Lines run over `axes`. `updates(row, column)` loops over the places and values for one."""
    shapes = x.shape[: axes.start], x.shape[axes.start : axes.stop], x.shape[axes.stop :]
    outer, extent, inner = map(sizes.product, shapes)
    wanted = sizes.minimum(_THREADS // (outer * inner + 1), extent // _SHORTEST_CHUNK)
    chunks = sizes.maximum(wanted, 1)
    length = ceil_div(extent, chunks)

    def task(result: kx.Memory, row: Scalar, chunk: Scalar, column: Scalar) -> None:
        start = chunk * length
        for place, new in updates(row, column):
            for _ in kx.when((start <= place) & (start + length > place)):
                parts = map(kernel.unflatten, (row, place, column), shapes)
                at = [index for part in parts for index in part]
                result[*at] = COMBINE[reduction](result[*at], new)

    tasks = [outer, chunks, inner]
    return rounding_once(lambda x: kx.update(task, x, tasks=tasks, work=x.size), x, reduction)


@lect.traced
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str
) -> Tensor:
    axis = normalize_axis(axis, x.ndim)

    def of_line(row: Scalar, column: Scalar) -> Iterator[tuple[Size, Any]]:
        before = kernel.unflatten(row, x.shape[:axis])
        after = kernel.unflatten(column, x.shape[axis + 1 :])
        is_covered = scalar(np.True_)
        for index, extent in zip([*before, 0, *after], indices.shape, strict=True):
            is_covered &= scalar(index) < extent
        for _ in kx.when(is_covered):
            for k in kx.loop(indices.shape[axis]):
                at = (*before, k, *after)
                for place in checked(kx.memory(indices)[at], x, axis):
                    yield place, kx.memory(updates)[at]

    return _scattered(x, range(axis, axis + 1), reduction, of_line)


@lect.traced
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str) -> Tensor:
    depth = index_depth(indices, x.ndim)
    count, width = sizes.product(indices.shape[:-1]), sizes.product(x.shape[depth:])
    tuples, rows = indices.reshape(count, depth), updates.reshape(count, width)

    def of_line(_: Scalar, column: Scalar) -> Iterator[tuple[Size, Any]]:
        for k in kx.loop(count):
            for found in checked_row(tuples, [k], x):
                yield sizes.flat_index(found, x.shape[:depth]), kx.memory(rows)[k, column]

    return _scattered(x, range(depth), reduction, of_line)


KERNELS = [
    lect.Kernel(scatter.scatter_elements, scatter_elements, when=is_real),
    lect.Kernel(scatter.scatter_nd, scatter_nd, when=is_real),
]
