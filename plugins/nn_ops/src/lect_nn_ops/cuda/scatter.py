"""Scatters. A thread owns a chunk of one line of the result: it copies that, then goes through
the line's updates in order and applies those that land there. No two threads meet."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar, scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div
from lect_nn_ops.cpu.scatter import COMBINE, checked, needs_widening
from lect_nn_ops.generic.lines import as_lines, is_real
from lect_nn_ops.ops import scatter
from lect_nn_ops.ops.indexing import index_depth
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.shapes import normalize_axis

_THREADS = 1 << 16
_SHORTEST_STRETCH = 16


def _scattered(
    lines: Tensor, reduction: str, updates: Callable[[Scalar, Scalar], Iterator[tuple[Size, Any]]]
) -> Tensor:
    """`updates(row, column)` loops over the places and the values for one of the lines."""
    if needs_widening(lines, reduction):
        return _scattered(widened(lines), reduction, updates).astype(lines.element_type)
    outer, extent, inner = lines.shape
    wanted = sizes.minimum(_THREADS // (outer * inner + 1), extent // _SHORTEST_STRETCH)
    chunks = sizes.maximum(wanted, 1)
    length = ceil_div(extent, chunks)

    def task(result: kx.Memory, row: Scalar, chunk: Scalar, column: Scalar) -> None:
        start = chunk * length
        for k in kx.loop(kx.minimum(extent - start, length)):
            result[row, start + k, column] = kx.memory(lines)[row, start + k, column]
        for place, new in updates(row, column):
            for _ in kx.when((start <= place) & (start + length > place)):
                # Even a plain write reads first, which tells the fuser that places repeat.
                old = result[row, place, column]
                result[row, place, column] = COMBINE[reduction](old, new)

    return kx.launch(task, lines.type, tasks=[outer, chunks, inner], work=lines.size)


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
                for place in checked(kx.memory(indices)[at], x.shape[axis]):
                    yield place, kx.memory(updates)[at]

    return _scattered(as_lines(x, axis), reduction, of_line).reshape(x.shape)


@lect.traced
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str) -> Tensor:
    depth = index_depth(indices, x.ndim)
    count, width = sizes.product(indices.shape[:-1]), sizes.product(x.shape[depth:])
    tuples, rows = indices.reshape(count, depth), updates.reshape(count, width)

    def places(k: Scalar, found: Sequence[Size]) -> Iterator[Size]:
        if len(found) == depth:
            yield sizes.flat_index(found, x.shape[:depth])
            return
        for position in checked(kx.memory(tuples)[k, len(found)], x.shape[len(found)]):
            yield from places(k, [*found, position])

    def of_line(_: Scalar, column: Scalar) -> Iterator[tuple[Size, Any]]:
        for k in kx.loop(count):
            for place in places(k, []):
                yield place, kx.memory(rows)[k, column]

    lines = x.reshape(1, sizes.product(x.shape[:depth]), width)
    return _scattered(lines, reduction, of_line).reshape(x.shape)


KERNELS = [
    lect.Kernel(scatter.scatter_elements, scatter_elements, when=is_real),
    lect.Kernel(scatter.scatter_nd, scatter_nd, when=is_real),
]
