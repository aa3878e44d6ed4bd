"""Indexing by integers, slices, arrays of integers and masks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import lect
from lect import Dim, LectError, Size, Tensor, sizes
from lect_nn_ops.array_functions.promotion import asarray, astype, kind_of
from lect_nn_ops.ops import dynamic, indexing, views
from lect_nn_ops.shapes import broadcast_shapes, normalize_axis, replaced


def _getitem(x: Tensor, key: Any) -> Any:
    parts = [_index(part, "biu") for part in (key if isinstance(key, tuple) else [key])]
    missing = x.ndim - sum(map(_axes_indexed, parts))
    ellipses = [k for k, part in enumerate(parts) if part is Ellipsis]
    if missing < 0 or len(ellipses) > 1:
        raise LectError(f"too many indices for {x.type}")
    if any(map(_is_mask, parts)):
        return _getitem(x, tuple(_without_masks(x, parts, missing)))
    advanced = [k for k, part in enumerate(parts) if isinstance(part, (int, Dim, Tensor))]
    adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    at = ellipses[0] if ellipses else len(parts)
    parts[at : at + 1] = [slice(None)] * missing
    if not any(isinstance(part, Tensor) for part in parts):
        return _sliced(x, parts)
    # Beside an array, an integer counts as one too.
    index_arrays = {k: asarray(p) for k, p in enumerate(parts) if isinstance(p, (int, Dim, Tensor))}
    x = _sliced(x, [slice(None) if k in index_arrays else part for k, part in enumerate(parts)])
    return _advanced_index(x, index_arrays, min(index_arrays) if adjacent else 0)


def _is_mask(part: Any) -> bool:
    return isinstance(part, (Tensor, np.ndarray)) and part.dtype == np.bool_


def _axes_indexed(part: Any) -> int:
    return part.ndim if _is_mask(part) else int(part is not None and part is not Ellipsis)


def _without_masks(x: Tensor, parts: Sequence[Any], missing: int) -> Iterator[Any]:
    """A mask stands for the indices of its true elements."""
    axis = 0
    for part in parts:
        if _is_mask(part):
            message = f"a mask of shape {list(part.shape)} does not fit {x.type} at axis {axis}"
            for size, extent in zip(part.shape, x.shape[axis:], strict=False):
                lect.require_equal(size, extent, message)
            yield from _nonzero(part) if isinstance(part, Tensor) else np.nonzero(part)
        else:
            yield part
        axis += missing if part is Ellipsis else _axes_indexed(part)


def _nonzero(x: Any) -> tuple[Tensor, ...]:
    if not np.ndim(x):
        raise LectError("nonzero needs a tensor with at least one axis")
    found = dynamic.nonzero(asarray(x))
    return tuple(found[axis] for axis in range(x.ndim))


def _index(part: Any, kinds: str = "iu") -> Any:
    if part is None or part is Ellipsis or isinstance(part, Dim):
        return part
    if isinstance(part, slice) and not any(
        isinstance(n, (float, np.floating)) for n in (part.start, part.stop, part.step)
    ):
        return part
    if isinstance(part, (int, np.integer)) and not isinstance(part, bool):
        return int(part)
    if isinstance(part, (Tensor, np.ndarray, list, tuple, range)):
        if "b" in kinds and _is_known_mask(part):  # Its count is known too.
            return np.asarray(part)
        indices = asarray(part, np.int64 if isinstance(part, Sequence) and not part else None)
        if kind_of(indices) in kinds and (indices.ndim or kind_of(indices) != "b"):
            return indices
    raise LectError(f"a traced tensor is indexed by integers, slices and masks, not {part!r:.60}")


def _is_known_mask(part: Any) -> bool:
    if isinstance(part, np.ndarray):
        return part.dtype == np.bool_ and part.ndim > 0
    if isinstance(part, (list, tuple)):
        return bool(part) and all(
            isinstance(p, (bool, np.bool_)) or _is_known_mask(p) for p in part
        )
    return False


def _sliced(x: Tensor, parts: Sequence[Any]) -> Tensor:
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
            bounds.append((part + extent if sizes.nonnegative(-part - 1) else part, 1, 1))
    if bounds != [(0, extent, 1) for extent in x.shape]:
        starts, counts, steps = zip(*bounds, strict=True)
        x = views.slice_(x, starts=starts, shape=counts, steps=steps)
    return x.reshape(shape)


def _advanced_index(x: Any, index_arrays: dict[int, Tensor], place: int) -> Any:
    """x at the indices for some axes, which broadcast. Their shape comes after `place` axes."""
    if list(index_arrays) == [place]:
        return indexing.gather(x, index_arrays[place], axis=place)
    shape = broadcast_shapes(*(indices.shape for indices in index_arrays.values()))
    columns = [views.broadcast_to(astype(i, np.int64), shape=shape) for i in index_arrays.values()]
    rows: Any = np.stack(columns, axis=-1)
    found = indexing.gather_nd(np.moveaxis(x, list(index_arrays), range(len(index_arrays))), rows)
    return np.moveaxis(found, range(len(shape)), range(place, place + len(shape)))


def _take(
    x: Any, indices: Any, axis: int | None = None, out: None = None, mode: str = "raise"
) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise LectError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    x, indices = asarray(x).ravel() if axis is None else asarray(x), asarray(_index(indices))
    if mode != "raise":
        indices, extent = astype(indices, np.int64), x.shape[normalize_axis(axis or 0, x.ndim)]
        indices = indices % extent if mode == "wrap" else indices.clip(0, extent - 1)
    return indexing.gather(x, indices, axis=axis or 0)


def _take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Any:
    x, indices = asarray(x).ravel() if axis is None else asarray(x), asarray(indices)
    axis = normalize_axis(axis or 0, x.ndim)
    if indices.ndim != x.ndim:
        raise LectError(f"the indices must have {x.ndim} axes, not {list(indices.shape)}")
    shape = broadcast_shapes(replaced(x.shape, axis, 1), replaced(indices.shape, axis, 1))
    x, indices = (np.broadcast_to(t, replaced(shape, axis, t.shape[axis])) for t in (x, indices))
    return indexing.gather_elements(x, indices, axis=axis)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    operator.getitem: _getitem,
    np.argwhere: lambda x: dynamic.nonzero(x).T,
    np.flatnonzero: lambda x: _nonzero(x.ravel())[0],
    np.nonzero: _nonzero,
    np.take: _take,
    np.take_along_axis: _take_along_axis,
}
