"""NumPy's functions that make, rearrange, join and split arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lect import LectError, Size, Tensor, sizes
from lect_nn_ops.array_functions.promotion import asarray, cast_to, filled, promote_to
from lect_nn_ops.ops import indexing, padding, views
from lect_nn_ops.shapes import divide_exactly, listed, normalize_axes, normalize_axis, replaced


def _reshape(x: Tensor, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Tensor:
    shape = views.resolve_shape(listed(shape), x.size)
    if order in ("F", "f"):
        return _transpose(_reshape(_transpose(x), shape[::-1]))
    if order not in ("C", "c", None) and x.ndim > 1:
        raise LectError(f"order must be 'C' or 'F', not {order!r}: a tensor has no memory layout")
    return x if shape == x.shape else views.reshape(x, shape=shape)


def _broadcast_to(x: Tensor, shape: Any, subok: bool = False) -> Tensor:
    shape = tuple(listed(shape))
    return x if shape == x.shape else views.broadcast_to(x, shape=shape)


def _expand_dims(x: Tensor, axis: Any) -> Tensor:
    rank, extents = x.ndim + len(listed(axis)), iter(x.shape)
    new = normalize_axes(axis, rank)
    return _reshape(x, [1 if k in new else next(extents) for k in range(rank)])


def _squeeze(x: Tensor, axis: Any = None) -> Tensor:
    ones = [k for k, extent in enumerate(x.shape) if extent == 1]
    dropped = ones if axis is None else normalize_axes(axis, x.ndim)
    if any(isinstance(x.shape[k], int) and k not in ones for k in dropped):
        raise LectError(f"cannot squeeze axis {axis} of the shape {list(x.shape)}")
    return _reshape(x, [extent for k, extent in enumerate(x.shape) if k not in dropped])


def _transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    order = tuple(range(x.ndim))[::-1] if axes is None else normalize_axes(axes, x.ndim)
    return x if order == tuple(range(x.ndim)) else views.transpose(x, axes=order)


def _swapaxes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    order, a, b = list(range(x.ndim)), normalize_axis(axis1, x.ndim), normalize_axis(axis2, x.ndim)
    order[a], order[b] = b, a
    return _transpose(x, order)


def _moveaxis(x: Tensor, source: Any, destination: Any) -> Tensor:
    moved, places = normalize_axes(source, x.ndim), normalize_axes(destination, x.ndim)
    if len(moved) != len(places):
        raise LectError(f"cannot move the axes {source} to {destination}")
    rest = (k for k in range(x.ndim) if k not in moved)
    order = [moved[places.index(k)] if k in places else next(rest) for k in range(x.ndim)]
    return _transpose(x, order)


def _along(x: Tensor, axis: int, part: slice) -> Any:
    return x[replaced([slice(None)] * x.ndim, normalize_axis(axis, x.ndim), part)]


def _flip(x: Tensor, axis: Any = None) -> Any:
    flipped = normalize_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if k in flipped else 1) for k in range(x.ndim))]


def _roll(x: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return _reshape(_roll(x.ravel(), shift, 0), x.shape)
    for count, along in np.broadcast(shift, axis):
        k = normalize_axis(int(along), x.ndim)
        x = indexing.gather(x, (indexing.iota(count=x.shape[k]) - int(count)) % x.shape[k], axis=k)
    return x


def _concatenate(
    arrays: Sequence[Any],
    axis: int | None = 0,
    out: None = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Tensor:
    parts = [x.ravel() if axis is None else x for x in promote_to(list(arrays), dtype, casting)]
    return indexing.concat(*parts, axis=axis or 0)


def _stack(arrays: Sequence[Any], axis: int = 0, out: None = None, **types: Any) -> Tensor:
    return _concatenate([_expand_dims(asarray(x), axis) for x in arrays], axis, **types)


def _at_least(rank: int, x: Any) -> Tensor:
    x = asarray(x)
    return _reshape(x, (1,) * (rank - x.ndim) + x.shape)


def _hstack(arrays: Sequence[Any], **types: Any) -> Tensor:
    parts = [_at_least(1, x) for x in arrays]
    return _concatenate(parts, min(parts[0].ndim - 1, 1), **types)


def _split(x: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if isinstance(indices_or_sections, (int, np.integer)):
        count, extent = int(indices_or_sections), x.shape[normalize_axis(axis, x.ndim)]
        return list(
            views.split(x, sizes=[divide_exactly(extent, count, "elements")] * count, axis=axis)
        )
    ends = [None, *indices_or_sections, None]
    return [_along(x, axis, slice(start, stop)) for start, stop in itertools.pairwise(ends)]


def _tile(x: Tensor, reps: Any) -> Tensor:
    repeats = listed(reps)
    return views.tile(_at_least(len(repeats), x), repeats=[1] * (x.ndim - len(repeats)) + repeats)


def _repeat(x: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    counts = listed(repeats)
    if len(counts) == 1:
        copies = views.tile(
            _expand_dims(x, axis + 1), repeats=replaced([1] * x.ndim, axis, 1, *counts)
        )
        return _reshape(copies, replaced(x.shape, axis, x.shape[axis] * counts[0]))
    if len(counts) != x.shape[axis] or min(counts, default=0) < 0:
        raise LectError(f"cannot repeat {x.shape[axis]} elements by the counts {counts}")
    return indexing.gather(x, np.repeat(np.arange(len(counts)), np.array(counts, int)), axis=axis)


def _pad(
    x: Tensor,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = None,
    reflect_type: str = "even",
) -> Tensor:
    if reflect_type != "even":
        raise LectError(f"pad cannot be traced with reflect_type={reflect_type!r}")
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis(axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(np.array(by_axis.get(k, 0), object), 2) for k in range(x.ndim)]
    try:
        sides = np.broadcast_to(np.array(pad_width, object), (x.ndim, 2))
    except ValueError:
        raise LectError(f"cannot pad {x.ndim} axes by {pad_width}") from None
    for width in sides.flat:
        if isinstance(width, (int, np.integer)) and width < 0:  # `nn.pad` would crop.
            raise LectError(f"cannot pad by the negative width {width}")
    value = None if constant_values is None else asarray(constant_values, x.element_type)
    if mode == "symmetric" and value is None:
        for axis, (before, after) in enumerate(sides):
            extent = x.shape[axis]
            at = (indexing.iota(count=before + extent + after) - before) % (2 * extent)
            x = indexing.gather(x, np.minimum(at, 2 * extent - 1 - at), axis=axis)
        return x
    if value is None or value.size == 1:
        return padding.pad(x, value, pads=list(sides.T.flat), mode=mode)
    values = _broadcast_to(value, sides.shape)
    for axis, side in np.ndindex(sides.shape):  # As in NumPy, the last axis fills the corners.
        pads = replaced([0] * sides.size, side * x.ndim + axis, sides[axis, side])
        x = padding.pad(x, values[axis, side], pads=pads, mode=mode)
    return x


def _triangle(upper: bool) -> Callable[..., Tensor]:
    def function(x: Tensor, k: int = 0) -> Tensor:
        rows = _broadcast_to(x, x.shape * 2) if x.ndim == 1 else x
        return padding.trilu(rows, k=k, upper=upper)

    return function


def _diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x = _moveaxis(x, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    *batch, rows, columns = x.shape
    positions = indexing.iota(count=sizes.minimum(rows, columns)) * (columns + 1)
    return indexing.gather(_reshape(x, [*batch, rows * columns]), positions, axis=-1)


def _trace(
    x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Tensor:
    return _diagonal(x, offset, axis1, axis2).sum(-1, dtype)


def _size(x: Tensor, axis: Any = None) -> Size:
    return sizes.product(x.shape[k] for k in normalize_axes(axis, x.ndim))


# A tensor has no memory layout and is never written, so `order`, `subok` and `copy` change nothing.
def _astype(
    x: Tensor,
    dtype: Any,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: str | None = None,
) -> Tensor:
    return cast_to(x, dtype, casting)


def _full_like(
    x: Tensor,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: str | None = None,
) -> Tensor:
    element = x.element_type if dtype is None else dtype
    return filled(x.shape if shape is None else listed(shape), fill_value, element)


def _like(value: int) -> Callable[..., Tensor]:
    return lambda x, *arguments, **keywords: _full_like(x, value, *arguments, **keywords)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.asarray: asarray,
    np.astype: _astype,
    np.copy: lambda x, order="K", subok=False: x,
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: _size,
    np.zeros_like: _like(0),
    np.empty_like: _like(0),
    np.ones_like: _like(1),
    np.full_like: _full_like,
    np.reshape: _reshape,
    np.ravel: lambda x, order="C": _reshape(x, x.size, order),
    np.diagonal: _diagonal,
    np.trace: _trace,
    np.expand_dims: _expand_dims,
    np.squeeze: _squeeze,
    np.broadcast_to: _broadcast_to,
    np.transpose: _transpose,
    np.matrix_transpose: lambda x: _swapaxes(x, -1, -2),
    np.swapaxes: _swapaxes,
    np.moveaxis: _moveaxis,
    np.flip: _flip,
    np.roll: _roll,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.hstack: _hstack,
    np.vstack: lambda arrays, **types: _concatenate([_at_least(2, x) for x in arrays], **types),
    np.split: _split,
    np.tile: _tile,
    np.repeat: _repeat,
    np.pad: _pad,
    np.triu: _triangle(upper=True),
    np.tril: _triangle(upper=False),
}
