"""Scatters, in place. Updates that may meet belong to one task, which applies them in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar, scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div, grid
from lect_nn_ops.generic.lines import is_real
from lect_nn_ops.ops import scatter
from lect_nn_ops.ops.indexing import index_depth, wrapped
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.shapes import normalize_axis, replaced

_LANES = 16
_COLUMNS_A_TASK = 256
_CYCLES_AN_INDEX = 4
COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "none": lambda old, new: new,
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def checked(index: Scalar, x: Tensor, axis: int) -> Iterator[Size]:
    """Runs its body with an index from data, if that is in range; else the call fails."""
    position = scalar(wrapped(index, x.shape[axis]), np.int64)
    for _ in kx.when(kx.check_index(position, x, axis)):
        yield kx.as_size(position, x.shape[axis])


def checked_row(
    indices: Tensor, row: Sequence[Any], x: Tensor, found: Sequence[Size] = ()
) -> Iterator[Sequence[Size]]:
    """`checked` for `indices[row]`, which has an index for each of the first axes of x."""
    if len(found) == indices.shape[-1]:
        yield found
        return
    for position in checked(kx.memory(indices)[*row, len(found)], x, len(found)):
        yield from checked_row(indices, row, x, [*found, position])


def rounding_once(scatter: Callable[[Tensor], Tensor], x: Tensor, reduction: str) -> Tensor:
    """`scatter(x)`, in f32 if a place of a narrower float may be summed into many times."""
    element = x.element_type
    if reduction in ("add", "mul") and element.kind == "f" and element.carrier is not element:
        return scatter(widened(x)).astype(element)
    return scatter(x)


@lect.traced
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str
) -> Tensor:
    """Updates can meet only along `axis`, so a task takes whole lines: adjacent ones, if any."""
    axis = normalize_axis(axis, x.ndim)
    extents = [*replaced(indices.shape, axis, 1), 1]
    last = max(x.ndim - 1, axis + 1)

    def task(result: kx.Memory, *block: Scalar) -> None:
        start = block[last] * _COLUMNS_A_TASK
        for k in kx.loop(indices.shape[axis]):
            for column in kx.loop(kx.minimum(extents[last] - start, _COLUMNS_A_TASK)):
                at = replaced(replaced(block, last, start + column), axis, k)[: x.ndim]
                for position in checked(kx.memory(indices)[*at], x, axis):
                    place = replaced(at, axis, position)
                    result[*place] = COMBINE[reduction](result[*place], kx.memory(updates)[*at])

    tasks = replaced(extents, last, ceil_div(extents[last], _COLUMNS_A_TASK))
    work = updates.size * _CYCLES_AN_INDEX
    return rounding_once(lambda x: kx.update(task, x, tasks=tasks, work=work), x, reduction)


@lect.traced
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str) -> Tensor:
    """Any two rows of the updates can meet, so a task takes the same columns of them all."""
    depth, rows = index_depth(indices, x.ndim), indices.shape[:-1]
    width = sizes.product(x.shape[depth:])
    flat = updates.reshape(*rows, width)

    def task(result: kx.Memory, block: Scalar) -> None:
        start = block * _COLUMNS_A_TASK
        count = kx.minimum(width - start, _COLUMNS_A_TASK)
        for row in grid(rows):
            for found in checked_row(indices, row, x):
                for i, mask in kx.vectors(count, 1 if width == 1 else _LANES):
                    place = [*found, *kernel.unflatten(start + i, x.shape[depth:])]
                    new = kx.memory(flat).read([*row, start + i], mask)
                    result.write(place, COMBINE[reduction](result.read(place, mask), new), mask)

    tasks = [ceil_div(width, _COLUMNS_A_TASK)]
    work = sizes.product(rows) * (_CYCLES_AN_INDEX + width // 4)
    return rounding_once(lambda x: kx.update(task, x, tasks=tasks, work=work), x, reduction)


KERNELS = [
    lect.Kernel(scatter.scatter_elements, scatter_elements, when=is_real),
    lect.Kernel(scatter.scatter_nd, scatter_nd, when=is_real),
]
