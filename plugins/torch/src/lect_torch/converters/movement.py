"""Ops that make, view, pick and join tensors. Most need nothing but torch's shape of the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import LectError, Size, Tensor, sizes
from lect_torch.converters.elementwise import scaled
from lect_torch.converters.registry import ResultType, as_dtype, aten, converts, prims


@converts(aten.view.default, aten._unsafe_view.default, aten.reshape.default)
@converts(aten.squeeze, aten.unsqueeze.default)
def reshape(result: ResultType, x: Tensor, *how: Any) -> Tensor:
    return x.reshape(result.shape)


@converts(aten.expand.default)
def expand(result: ResultType, x: Tensor, shape: Any, *, implicit: bool = False) -> Any:
    return np.broadcast_to(x, result.shape)  # type: ignore[arg-type]


@converts(aten.permute.default)
def permute(result: ResultType, x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.transpose(axes)


@converts(aten.t.default, aten.transpose.int)
def transpose(result: ResultType, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    return x.swapaxes(first, second) if x.ndim > 1 else x


def _normalize_index(position: Size | None, extent: Size) -> Size:
    if position is None:
        return 0
    if sizes.nonnegative(position):
        return position
    if sizes.nonnegative(-position):
        # A negated size may be 0, which counts from the front: `x[-(n % 4):]` is then all of x.
        return sizes.maximum(position + extent, 0) * sizes.minimum(-position, 1)
    raise LectError(f"cannot tell whether the position {position} counts from the end")


def _with_item(axis: int, others: Sequence[Any], item: Any) -> list[Any]:
    items = list(others)
    items[axis] = item
    return items


def _slice_axis(x: Tensor, axis: int, start: Size, count: Size, step: int = 1) -> Tensor:
    if count == x.shape[axis] and step == 1:
        return x
    return nn.slice_(
        x,
        starts=_with_item(axis, [0] * x.ndim, start),
        shape=_with_item(axis, x.shape, count),
        steps=_with_item(axis, [1] * x.ndim, step),
    )


@converts(aten.slice.Tensor)
def slice_(
    result: ResultType, x: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    return _slice_axis(x, axis, _normalize_index(start, x.shape[axis]), result.shape[axis], step)


@converts(aten.select.int)
def select(result: ResultType, x: Tensor, axis: int, index: Size) -> Tensor:
    return _slice_axis(x, axis, _normalize_index(index, x.shape[axis]), 1).reshape(result.shape)


@converts(aten.split_with_sizes.default)
def split(result: ResultType, x: Tensor, lengths: Sequence[Size], axis: int = 0) -> Any:
    return nn.split(x, sizes=lengths, axis=axis)


@converts(aten.slice_scatter.default)
def slice_scatter(
    result: ResultType,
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
    start = _normalize_index(start, x.shape[axis])
    if step == 1:
        start = sizes.minimum(start, x.shape[axis])
        return nn.update_slice(x, part.astype(x.dtype), start=start, axis=axis)
    offset = nn.iota(count=x.shape[axis]) - start
    is_written = (offset >= 0) & (offset < count * step) & (offset % step == 0)
    spread = nn.gather(part.astype(x.dtype), (offset // step).clip(0, count - 1), axis=axis)
    return nn.select(is_written.reshape(_with_item(axis, [1] * x.ndim, x.shape[axis])), spread, x)


@converts(aten.select_scatter.default)
def select_scatter(result: ResultType, x: Tensor, part: Any, axis: int, index: Size) -> Any:
    return slice_scatter(result, x, np.expand_dims(part, axis), axis, index)  # type: ignore[arg-type]


@converts(aten.copy.default)
def copy(result: ResultType, x: Tensor, source: Any, non_blocking: bool = False) -> Any:
    return full(result, result.shape, source)


@converts(aten.cat.default)
def concatenate(result: ResultType, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    # torch skips a tensor of shape [0], whatever the rank of the others.
    kept = [as_dtype(x, result.dtype) for x in parts if x.shape != (0,)] or parts[:1]
    return kept[0] if len(kept) == 1 else nn.concat(*kept, axis=axis)


@converts(aten.repeat.default)
def repeat(result: ResultType, x: Any, repeats: Sequence[Size]) -> Any:
    return np.tile(x, repeats)  # type: ignore[arg-type]


@converts(aten.flip.default)
def flip(result: ResultType, x: Any, axes: Sequence[int]) -> Any:
    return np.flip(x, tuple(axes)) if x.ndim else x


@converts(aten.tril.default)
def lower_triangle(result: ResultType, x: Tensor, diagonal: Size = 0) -> Tensor:
    return nn.trilu(x, k=diagonal, upper=False)


@converts(aten.triu.default)
def upper_triangle(result: ResultType, x: Tensor, diagonal: Size = 0) -> Tensor:
    return nn.trilu(x, k=diagonal)


def _pads(x: Tensor, pairs: Sequence[Size]) -> list[Size]:
    """torch lists a pair for each axis, from the last."""
    whole = [*pairs, *[0] * (2 * x.ndim - len(pairs))]
    return [*whole[-2::-2], *whole[::-2]]


@converts(aten.constant_pad_nd.default)
def pad(result: ResultType, x: Tensor, pairs: Sequence[Size], value: Any = 0) -> Tensor:
    return nn.pad(x, as_dtype(value, x.dtype), pads=_pads(x, pairs))


def reject_negative(indices: Any, extent: Size) -> Any:
    """Makes a negative index one that is out of range, for the ops where torch refuses it."""
    indices = indices.astype(np.int64)
    return nn.select(indices < 0, as_dtype(extent, np.int64), indices)


@converts(aten.embedding.default)
def embedding(result: ResultType, table: Tensor, indices: Tensor, *for_training: Any) -> Any:
    return index_select(result, table, 0, indices)


@converts(aten.index_select.default)
def index_select(result: ResultType, x: Tensor, axis: int, indices: Tensor) -> Any:
    x = x.reshape(x.shape or 1)
    return nn.gather(x, reject_negative(indices, x.shape[axis]), axis=axis).reshape(result.shape)


@converts(aten.gather.default)
def gather(result: ResultType, x: Tensor, axis: int, indices: Tensor, **for_training: Any) -> Any:
    x, indices = x.reshape(x.shape or 1), indices.reshape(indices.shape or 1)
    picked = nn.gather_elements(x, reject_negative(indices, x.shape[axis]), axis=axis)
    return picked.reshape(result.shape)


@converts(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(result: ResultType, x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    return x[tuple(slice(None) if part is None else part for part in indices)]


@converts(aten.full.default, aten.full_like.default, aten.fill.Scalar, aten.fill.Tensor)
def full(result: ResultType, like: Any, value: Any, **placement: Any) -> Any:
    return np.broadcast_to(as_dtype(value, result.dtype), result.shape)  # type: ignore[arg-type]


@converts(aten.scalar_tensor.default)
def scalar(result: ResultType, value: Any, **placement: Any) -> Tensor:
    return as_dtype(value, result.dtype)


@converts(aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default)
def empty(result: ResultType, *layout: Any, **placement: Any) -> Any:
    return full(result, result.shape, 0)


@converts(aten.arange.start_step)
def arange(result: ResultType, start: Any, end: Any, step: Any = 1, **placement: Any) -> Any:
    dtype = np.float64 if result.opmath.kind == "f" else np.int64
    steps = scaled(nn.iota(count=result.shape[0]), step, dtype)
    return steps if start == 0 else steps + as_dtype(start, dtype)


@converts(prims.iota.default)
def iota(result: ResultType, count: Size, *, start: Size, step: Size, **placement: Any) -> Any:
    return arange(result, start, None, step)
