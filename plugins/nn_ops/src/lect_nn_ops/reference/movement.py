"""Kernels that move elements. An index is an error only if an element is read or written by it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lect import LectError
from lect_nn_ops.reference.numbers import Array, converted, kernels, largest, smallest, wide

_OUT_OF_RANGE = "an index is out of range"


def _checked(indices: Array, x: Array, axis: int) -> Array:
    extent, axis = x.shape[axis], axis % x.ndim
    for index in indices[(indices >= extent) | (indices < -extent)]:
        raise LectError(f"{_OUT_OF_RANGE}: {index} on axis {axis} of 'x' (extent {extent})")
    return indices.astype(np.intp)


def _reshape(x: Array, *, shape: Sequence[int]) -> Array:
    return x.reshape(shape if x.size else [max(extent, 0) for extent in shape])


def _slice(x: Array, *, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int]) -> Array:
    if 0 in shape:
        return np.empty(shape, x.dtype)
    for axis, (start, count, step) in enumerate(zip(starts, shape, steps, strict=True)):
        if (start, count, step) != (0, x.shape[axis], 1):
            picks = start + step * np.arange(count)
            if picks.min() < 0:
                raise LectError(_OUT_OF_RANGE)
            x = x.take(_checked(picks, x, axis), axis)
    return x


def _pad(x: Array, value: Array | None, *, pads: Sequence[int], mode: Any) -> Any:
    if not any(pads):
        return x
    sides = np.reshape(pads, (2, x.ndim)).T
    shape = sides.sum(axis=1) + x.shape
    if 0 in shape:
        return np.empty(shape, x.dtype)
    added, removed = np.maximum(sides, 0), np.maximum(-sides, 0)

    def cropped(array: Array) -> Array:
        ends = zip(removed, array.shape, strict=True)
        return array[tuple(slice(before, extent - after) for (before, after), extent in ends)]

    if mode != "constant":
        return np.pad(cropped(x), added, mode)
    result = np.zeros(added.sum(axis=1) + x.shape, x.dtype)
    if value is not None:
        result[...] = value.reshape(())
    result[tuple(slice(b, b + extent) for b, extent in zip(added[:, 0], x.shape, strict=True))] = x
    return cropped(result)


def _gather(x: Array, indices: Array, *, axis: int) -> Any:
    axis %= x.ndim
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if 0 in shape:
        return np.empty(shape, x.dtype)
    return x.take(_checked(indices, x, axis), axis)


def _element_places(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return tuple(_checked(place, x, at) for at, place in enumerate(places))


def _gather_elements(x: Array, indices: Array, *, axis: int) -> Any:
    return (
        x[_element_places(x, indices, axis)] if indices.size else np.empty(indices.shape, x.dtype)
    )


def _row_places(x: Array, indices: Array, batch_dims: int) -> tuple[Array, ...]:
    """Indices into `x[None]`, whose extra axis gives rows of no entries their shape."""
    rows = indices.shape[:-1]
    places = [*np.indices(rows, sparse=True)[:batch_dims], *np.moveaxis(indices, -1, 0)]
    return np.zeros(rows, np.intp), *[_checked(place, x, at) for at, place in enumerate(places)]


def _gather_nd(x: Array, indices: Array, *, batch_dims: int) -> Any:
    shape = (*indices.shape[:-1], *x.shape[batch_dims + indices.shape[-1] :])
    return (
        x[None][_row_places(x, indices, batch_dims)]
        if math.prod(shape)
        else np.empty(shape, x.dtype)
    )


def _scattered(x: Array, places: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    def combined(target: Array, values: Array, ufunc: np.ufunc = np.maximum) -> Array:
        result = target.copy()
        ufunc.at(result, places, values)
        return result

    if reduction in ("max", "min"):
        return (largest if reduction == "max" else smallest)(combined, x, updates)
    if reduction in ("add", "mul"):
        ufunc = np.add if reduction == "add" else np.multiply
        return converted(combined(wide(x), wide(updates), ufunc), x.dtype)
    # NumPy does not promise which of several writes stays, so find the last for each element.
    order = np.arange(updates.size).reshape(updates.shape)
    last = combined(np.full(x.shape, -1), order)
    return np.where(last < 0, x, updates.reshape(-1)[last])


def _scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int, reduction: str
) -> Array:
    return (
        _scattered(x, _element_places(x, indices, axis), updates, reduction) if updates.size else x
    )


def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str) -> Any:
    return (
        _scattered(x[None], _row_places(x, indices, 0), updates, reduction)[0]
        if updates.size
        else x
    )


KERNELS = kernels(
    {
        "reshape": _reshape,
        "transpose": lambda x, *, axes: x.transpose(axes),
        "broadcast_to": np.broadcast_to,
        "expand": np.broadcast_to,
        "slice": _slice,
        "concat": lambda *parts, axis: np.concatenate(parts, axis),
        "pad": _pad,
        "iota": lambda *, count: np.arange(count, dtype=np.int64),
        "from_sizes": lambda *, values: np.array(values, np.int64),
        "gather": _gather,
        "gather_elements": _gather_elements,
        "gather_nd": _gather_nd,
        "scatter_elements": _scatter_elements,
        "scatter_nd": _scatter_nd,
    }
)
