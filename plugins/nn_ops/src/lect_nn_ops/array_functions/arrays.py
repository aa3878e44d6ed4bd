"""NumPy's functions on whole arrays, and indexing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lect
from lect import LectError, Size, Tensor, sizes
from lect_nn_ops.array_functions.promotion import asarray, astype, promote
from lect_nn_ops.ops import indexing, reductions, views
from lect_nn_ops.ops.elementwise import select
from lect_nn_ops.shapes import normalize_axes


def _getitem(x: Tensor, key: Any) -> Any:
    parts = list(key) if isinstance(key, tuple) else [key]
    missing = x.ndim - sum(part is not None and part is not Ellipsis for part in parts)
    if missing < 0:
        raise LectError(f"too many indices for {x.type}")
    at = next((k for k, part in enumerate(parts) if part is Ellipsis), len(parts))
    parts[at : at + 1] = [slice(None)] * missing
    bounds: list[tuple[Size, Size, int]] = []
    shape: list[Size] = []
    for part in parts:
        if part is None:
            shape.append(1)
            continue
        extent = x.shape[len(bounds)]
        if isinstance(part, slice):
            bounds.append(views.slice_bounds(part, extent))
            shape.append(bounds[-1][1])
        else:
            position = part if isinstance(part, lect.Dim) else operator.index(part)
            bounds.append(
                (position + extent if sizes.nonnegative(-position - 1) else position, 1, 1)
            )
    if bounds != [(0, extent, 1) for extent in x.shape]:
        starts, counts, steps = zip(*bounds, strict=True)
        x = views.slice_(x, starts=starts, shape=counts, steps=steps)
    return _reshape(x, shape)


def _reshape(x: Tensor, shape: Any) -> Any:
    shape = views.resolve_shape(shape if isinstance(shape, Sequence) else [shape], x.size)
    return x if shape == x.shape else views.reshape(x, shape=shape)


def _transpose(x: Tensor, axes: Sequence[int] | None = None) -> Any:
    order = range(x.ndim)[::-1] if axes is None else normalize_axes(axes, x.ndim)
    return views.transpose(x, axes=order)


def _reducing(op: Any, widen: Callable[[Tensor], Tensor] = lambda x: x) -> Callable[..., Any]:
    def function(x: Tensor, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
        x = widen(x) if dtype is None else astype(x, dtype)
        return op(x, axes=normalize_axes(axis, x.ndim), keepdims=keepdims)

    return function


def _integers_as(signed: Any, unsigned: Any) -> Callable[[Tensor], Tensor]:
    wider = {"b": signed, "i": signed, "u": unsigned}
    return lambda x: astype(x, wider.get(x.element_type.kind, x.element_type))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    operator.getitem: _getitem,
    np.asarray: asarray,
    np.astype: astype,
    np.reshape: _reshape,
    np.transpose: _transpose,
    np.broadcast_to: lambda x, shape: views.broadcast_to(x, shape=shape),
    np.concatenate: lambda parts, axis=0: indexing.concat(*promote(*parts), axis=axis),
    np.where: lambda condition, a, b: select(asarray(condition, np.bool_), *promote(a, b)),
    np.sum: _reducing(reductions.reduce_sum, _integers_as(np.int64, np.uint64)),
    np.prod: _reducing(reductions.reduce_prod, _integers_as(np.int64, np.uint64)),
    np.mean: _reducing(reductions.reduce_mean, _integers_as(np.float64, np.float64)),
    np.max: _reducing(reductions.reduce_max),
    np.min: _reducing(reductions.reduce_min),
}
