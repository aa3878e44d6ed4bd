"""Scatters: a copy, then the updates in order. One task does it all, since places may repeat."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import lect
from lect import Size, Tensor, sizes
from lect_kernel import Scalar, scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import grid
from lect_nn_ops.generic.lines import is_real
from lect_nn_ops.ops import scatter
from lect_nn_ops.ops.indexing import index_depth, wrapped
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.shapes import normalize_axis, replaced

_LANES = 16
COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "none": lambda old, new: new,
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def checked(index: Scalar, extent: Size) -> Iterator[Size]:
    """Runs its body with an index from data, if that is in range; else the call fails."""
    position = scalar(wrapped(index, extent), np.uint64)
    inside = position < scalar(extent, np.uint64)
    kx.fault(~inside)
    for _ in kx.when(inside):
        yield kx.as_size(position, extent)


def needs_widening(x: Tensor, reduction: str) -> bool:
    """A place may be updated many times, and must round only once."""
    element = x.element_type
    return reduction in ("add", "mul") and element.kind == "f" and element.carrier is not element


def _scattered(
    x: Tensor, updates: Tensor, reduction: str, offset: Callable[..., Iterator[Size]]
) -> Tensor:
    """Each row of the updates goes to the `offset` in the flat result that its indices give."""
    if needs_widening(x, reduction):
        return _scattered(widened(x), widened(updates), reduction, offset).astype(x.element_type)
    flat, (*rows, width) = x.ravel(), updates.shape

    def task(result: kx.Memory) -> None:
        for i, mask in kx.vectors(flat.size, _LANES):
            result.write([i], kx.memory(flat).read([i], mask), mask)
        for _ in kx.when(scalar(width) > 0):
            for row in grid(rows):
                for start in offset(*row):
                    for i, mask in kx.vectors(width, 1 if width == 1 else _LANES):
                        # Even a plain write reads first, which tells the fuser that places repeat.
                        old = result.read([start + i], mask)
                        new = kx.memory(updates).read([*row, i], mask)
                        result.write([start + i], COMBINE[reduction](old, new), mask)

    return kx.launch(task, flat.type, tasks=[], work=x.size + updates.size).reshape(x.shape)


@lect.traced
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str
) -> Tensor:
    axis = normalize_axis(axis, x.ndim)

    def offset(*at: Scalar) -> Iterator[Size]:
        for position in checked(kx.memory(indices)[at], x.shape[axis]):
            yield sizes.flat_index(replaced([*map(kx.as_size, at)], axis, position), x.shape)

    return _scattered(x, updates[..., None], reduction, offset)


@lect.traced
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str) -> Tensor:
    depth = index_depth(indices, x.ndim)
    width = sizes.product(x.shape[depth:])

    def offset(*at: Scalar, found: Sequence[Size] = ()) -> Iterator[Size]:
        if len(found) == depth:
            yield sizes.flat_index(found, x.shape[:depth]) * width
            return
        for position in checked(kx.memory(indices)[*at, len(found)], x.shape[len(found)]):
            yield from offset(*at, found=[*found, position])

    return _scattered(x, updates.reshape(*indices.shape[:-1], width), reduction, offset)


KERNELS = [
    lect.Kernel(scatter.scatter_elements, scatter_elements, when=is_real),
    lect.Kernel(scatter.scatter_nd, scatter_nd, when=is_real),
]
