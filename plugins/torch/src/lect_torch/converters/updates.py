"""Ops that write elements by position."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import lect_nn_ops as nn
from lect import LectError, Size, Tensor
from lect_torch.converters.movement import reject_negative
from lect_torch.converters.registry import ResultType, as_dtype, aten, converts

_REDUCTIONS: dict[str | None, Literal["none", "add", "mul", "max", "min"]] = {
    None: "none",
    "add": "add",
    "sum": "add",
    "mean": "add",
    "multiply": "mul",
    "prod": "mul",
    "amax": "max",
    "amin": "min",
}


@converts(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(
    result: ResultType,
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
) -> Tensor:
    """Whole axes before the last index count up, so that x is updated as it lies."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    values = values.astype(x.dtype)
    if any(index.dtype in (np.bool_, np.uint8) for index in given.values()):
        return _put_where(x, given, values, accumulate)
    first, depth = min(given), max(given) + 1
    arrays = [index.astype(np.int64) for index in given.values()]
    picked = functools.reduce(nn.add, arrays).shape  # The sum is never computed.
    arrays = [nn.broadcast_to(index, shape=picked) for index in arrays]
    # As in NumPy, the indices' axes take the place of adjacent indices, and else come first.
    place = first if depth - first == len(given) else 0
    whole = [axis for axis in range(depth) if axis not in given]
    extents = [x.shape[axis] for axis in whole]
    rows = [*extents[:place], *picked, *extents[place:]]
    columns = {axis: _spread(index, place, rows) for axis, index in zip(given, arrays, strict=True)}
    for at, axis in enumerate(whole):
        position = at if at < place else at + len(picked)
        columns[axis] = _spread(nn.iota(count=x.shape[axis]), position, rows)
    shape = [*rows, *x.shape[depth:]]
    spare = max(values.ndim - len(shape), 0)  # Leading axes of size 1.
    updates = nn.broadcast_to(values.reshape(values.shape[spare:]), shape=shape)
    tuples = nn.concat(*(columns[axis][..., None] for axis in range(depth)), axis=-1)
    return nn.scatter_nd(x, tuples, updates, reduction="add" if accumulate else "none")


def _spread(x: Tensor, start: int, shape: Sequence[Size]) -> Tensor:
    """x, whose axes are those of `shape` from `start`, repeated along the others."""
    return nn.broadcast_to(x.reshape([*x.shape, *[1] * (len(shape) - start - x.ndim)]), shape=shape)


def _put_where(x: Tensor, given: dict[int, Tensor], value: Tensor, accumulate: bool) -> Tensor:
    if len(given) > 1 or value.size != 1:
        raise LectError("it indexes by a mask, and does not write one value")
    ((axis, mask),), value = given.items(), value.reshape(())
    is_picked = _spread(mask.astype(np.bool_), axis, x.shape)
    return nn.select(is_picked, x + value if accumulate else value, x)


@converts(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def scatter(
    result: ResultType, x: Tensor, axis: int, indices: Tensor, source: Any, *, reduce: Any = None
) -> Any:
    if indices.size == 0:
        return x
    x, indices = x.reshape(x.shape or 1), indices.reshape(indices.shape or 1)
    source = as_dtype(source, x.dtype)
    if source.ndim:  # It may be larger than the indices.
        source = nn.slice_(source, starts=[0] * x.ndim, shape=indices.shape, steps=[1] * x.ndim)
    places, updates = reject_negative(indices, x.shape[axis]), _spread(source, 0, indices.shape)
    written = nn.scatter_elements(x, places, updates, axis=axis, reduction=_REDUCTIONS[reduce])
    return written.reshape(result.shape)


@converts(aten.scatter_add.default)
def scatter_add(result: ResultType, x: Tensor, axis: int, indices: Tensor, source: Tensor) -> Any:
    return scatter(result, x, axis, indices, source, reduce="add")


@converts(aten.scatter_reduce.two)
def scatter_reduce(
    result: ResultType,
    x: Tensor,
    axis: int,
    indices: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Any:
    if not include_self:  # Any of a place's own updates is neutral to their extreme.
        neutral = {"add": 0, "mul": 1}.get(_REDUCTIONS[reduce], source)
        x = scatter(result, x, axis, indices, neutral)
    total = scatter(result, x, axis, indices, source, reduce=reduce)
    if reduce != "mean":
        return total
    start = nn.broadcast_to(as_dtype(int(include_self), np.int64), shape=x.shape)
    counts = nn.maximum(scatter(result, start, axis, indices, 1, reduce="add"), 1)
    if x.element_type.kind == "f":
        return total.astype(result.opmath) / counts.astype(result.opmath)
    return total.astype(np.int64) // counts
