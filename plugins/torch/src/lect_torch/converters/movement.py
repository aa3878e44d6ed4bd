"""Ops that make, view, pick and join tensors. Most need nothing but torch's shape of the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import LectError, Size, Tensor, sizes
from lect_torch.converters.elementwise import scaled
from lect_torch.converters.registry import Result, as_dtype, aten, converts, prims


@converts(aten.view.default, aten._unsafe_view.default, aten.reshape.default)
@converts(aten.squeeze, aten.unsqueeze.default)
def reshape(result: Result, x: Tensor, *how: Any) -> Any:
    return x.reshape(result.shape)


@converts(aten.expand.default)
def expand(result: Result, x: Tensor, shape: Any, *, implicit: bool = False) -> Any:
    return np.broadcast_to(x, result.shape)  # type: ignore[arg-type]


@converts(aten.permute.default)
def permute(result: Result, x: Tensor, axes: Sequence[int]) -> Any:
    return x.transpose(axes)


@converts(aten.t.default, aten.transpose.int)
def transpose(result: Result, x: Tensor, first: int = 0, second: int = -1) -> Any:
    return x.swapaxes(first, second) if x.ndim > 1 else x


def _from_front(position: Size | None, extent: Size) -> Size:
    if position is None:
        return 0
    if sizes.nonnegative(position):
        return position
    if sizes.nonnegative(-position):  # torch has guarded that a size it subtracts is not 0.
        return sizes.maximum(position + extent, 0)
    raise LectError(f"cannot tell whether the position {position} counts from the end")


def _along(axis: int, others: Sequence[Any], item: Any) -> list[Any]:
    items = list(others)
    items[axis] = item
    return items


def _section(x: Tensor, axis: int, start: Size, count: Size, step: int = 1) -> Any:
    if count == x.shape[axis] and step == 1:
        return x
    return nn.slice_(
        x,
        starts=_along(axis, [0] * x.ndim, start),
        shape=_along(axis, x.shape, count),
        steps=_along(axis, [1] * x.ndim, step),
    )


@converts(aten.slice.Tensor)
def slice_(
    result: Result, x: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    return _section(x, axis, _from_front(start, x.shape[axis]), result.shape[axis], step)


@converts(aten.select.int)
def select(result: Result, x: Tensor, axis: int, index: Size) -> Any:
    return _section(x, axis, _from_front(index, x.shape[axis]), 1).reshape(result.shape)


@converts(aten.split_with_sizes.default)
def split(result: Result, x: Tensor, lengths: Sequence[Size], axis: int = 0) -> Any:
    return nn.split(x, sizes=lengths, axis=axis)


@converts(aten.slice_scatter.default)
def slice_scatter(
    result: Result,
    x: Tensor,
    part: Tensor,
    axis: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Any:
    count = part.shape[axis]
    if count == 0:
        return x
    offset = nn.iota(count=x.shape[axis]) - _from_front(start, x.shape[axis])
    is_written = (offset >= 0) & (offset < count * step) & (offset % step == 0)
    spread = nn.gather(part.astype(x.dtype), (offset // step).clip(0, count - 1), axis=axis)
    return nn.select(is_written.reshape(_along(axis, [1] * x.ndim, x.shape[axis])), spread, x)


@converts(aten.select_scatter.default)
def select_scatter(result: Result, x: Tensor, part: Any, axis: int, index: Size) -> Any:
    return slice_scatter(result, x, np.expand_dims(part, axis), axis, index)  # type: ignore[arg-type]


@converts(aten.copy.default)
def copy(result: Result, x: Tensor, source: Any, non_blocking: bool = False) -> Any:
    return full(result, result.shape, source)


@converts(aten.cat.default)
def concatenate(result: Result, parts: Sequence[Tensor], axis: int = 0) -> Any:
    # torch skips a tensor of shape [0], whatever the rank of the others.
    kept = [as_dtype(x, result.dtype) for x in parts if x.shape != (0,)] or parts[:1]
    return kept[0] if len(kept) == 1 else nn.concat(*kept, axis=axis)


@converts(aten.repeat.default)
def repeat(result: Result, x: Any, repeats: Sequence[Size]) -> Any:
    return np.tile(x, repeats)  # type: ignore[arg-type]


@converts(aten.flip.default)
def flip(result: Result, x: Any, axes: Sequence[int]) -> Any:
    return np.flip(x, tuple(axes)) if x.ndim else x


@converts(aten.tril.default)
def lower_triangle(result: Result, x: Tensor, diagonal: Size = 0) -> Any:
    return nn.trilu(x, k=diagonal, upper=False)


@converts(aten.triu.default)
def upper_triangle(result: Result, x: Tensor, diagonal: Size = 0) -> Any:
    return nn.trilu(x, k=diagonal)


def _pads(x: Tensor, pairs: Sequence[Size]) -> list[Size]:
    """torch lists a pair for each axis, from the last."""
    whole = [*pairs, *[0] * (2 * x.ndim - len(pairs))]
    return [*whole[-2::-2], *whole[::-2]]


@converts(aten.constant_pad_nd.default)
def pad(result: Result, x: Tensor, pairs: Sequence[Size], value: Any = 0) -> Any:
    return nn.pad(x, as_dtype(value, x.dtype), pads=_pads(x, pairs))


def _not_from_end(indices: Any, extent: Size) -> Any:
    """Makes a negative index one that is out of range, for the ops where torch refuses it."""
    indices = indices.astype(np.int64)
    return nn.select(indices < 0, as_dtype(extent, np.int64), indices)


@converts(aten.embedding.default)
def embedding(result: Result, table: Tensor, indices: Tensor, *for_training: Any) -> Any:
    return index_select(result, table, 0, indices)


@converts(aten.index_select.default)
def index_select(result: Result, x: Tensor, axis: int, indices: Tensor) -> Any:
    x = x.reshape(x.shape or 1)
    return nn.gather(x, _not_from_end(indices, x.shape[axis]), axis=axis).reshape(result.shape)


@converts(aten.gather.default)
def gather(result: Result, x: Tensor, axis: int, indices: Tensor, **for_training: Any) -> Any:
    x, indices = x.reshape(x.shape or 1), indices.reshape(indices.shape or 1)
    picked = nn.gather_elements(x, _not_from_end(indices, x.shape[axis]), axis=axis)
    return picked.reshape(result.shape)


@converts(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(result: Result, x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    return x[tuple(slice(None) if part is None else part for part in indices)]


@converts(aten.full.default, aten.full_like.default, aten.fill.Scalar, aten.fill.Tensor)
def full(result: Result, like: Any, value: Any, **placement: Any) -> Any:
    return np.broadcast_to(as_dtype(value, result.dtype), result.shape)  # type: ignore[arg-type]


@converts(aten.scalar_tensor.default)
def scalar(result: Result, value: Any, **placement: Any) -> Any:
    return as_dtype(value, result.dtype)


@converts(aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default)
def empty(result: Result, *layout: Any, **placement: Any) -> Any:
    return full(result, result.shape, 0)


@converts(aten.arange.start_step)
def arange(result: Result, start: Any, end: Any, step: Any = 1, **placement: Any) -> Any:
    dtype = np.float64 if result.wide.kind == "f" else np.int64
    steps = scaled(nn.iota(count=result.shape[0]), step, dtype)
    return steps if start == 0 else steps + as_dtype(start, dtype)


@converts(prims.iota.default)
def iota(result: Result, count: Size, *, start: Size, step: Size, **placement: Any) -> Any:
    return arange(result, start, None, step)
