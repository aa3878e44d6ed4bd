"""Sequences and optional values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto

import lect
import lect_nn_ops as nn
from lect import LectError, Size, Tensor
from lect_onnx.converters.axes import normalized
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.sequences import ListedSequence, PackedSequence, shared_shape
from lect_onnx.importing.value import OnnxValue, sizes_of

_MOST_LISTED = 1 << 10


def _listed_position(sequence: OnnxValue, position: OnnxValue | None, room: int) -> int | None:
    """A constant position in a list, by default the last. With `room`, one more is allowed."""
    if not isinstance(sequence, ListedSequence) or (position and position.constant is None):
        return None
    count = len(sequence.items)
    at = int(position.required_constant("the position").item()) if position else count - 1 + room
    if not -count <= at < count + room:
        raise LectError(f"there is no position {at} in a sequence of {count}")
    return at + count if at < 0 else at


def _packed(sequence: Any, rank: int = 0) -> PackedSequence:
    if not isinstance(sequence, ListedSequence | PackedSequence):
        raise LectError("takes a sequence, not a tensor")
    return sequence.packed(rank)


def _place(sequence: PackedSequence, position: OnnxValue | None, room: int) -> tuple[Size, ...]:
    """The number of an item, where its elements start, and how many they are."""
    count = lect.constant(sequence.length, np.int64)
    at = position.tensor.reshape(()).astype(np.int64) if position else count - 1 + room
    at = nn.select(at < 0, at + count, at)
    numbers, lengths = nn.iota(count=sequence.length), nn.reduce_prod(sequence.shapes, axes=[1])
    start, length = (
        nn.select(picked, lengths, 0).sum() for picked in (numbers < at, numbers == at)
    )
    found = sizes_of(np.stack([at, start, length]))  # type: ignore[arg-type,list-item,unused-ignore]
    lect.require(sequence.length - 1 + room - found[0], "there is no such position in the sequence")
    return found


def _spliced(x: Tensor, start: Size, removed: Size, *new: Tensor) -> Tensor:
    return nn.concat(x[:start], *new, x[start + removed :])


@converter("SequenceEmpty")
def empty(*, dtype: int = TensorProto.FLOAT, node: NodeInfo) -> OnnxValue:
    return ListedSequence([], node.element_type(dtype))


@converter("SequenceConstruct")
def construct(*items: OnnxValue) -> OnnxValue:
    return ListedSequence(items, items[0].element)


@converter("SequenceLength")
def length(sequence: OnnxValue) -> OnnxValue:
    is_listed = isinstance(sequence, ListedSequence)
    count = len(sequence.items) if is_listed else _packed(sequence).length  # type: ignore[attr-defined]
    return OnnxValue.of(np.array(count, object))


@converter("SequenceAt")
def at(sequence: OnnxValue, position: OnnxValue) -> Any:
    if (k := _listed_position(sequence, position, 0)) is not None:
        assert isinstance(sequence, ListedSequence)
        return sequence.items[k]
    packed, number = _packed(sequence), position.tensor.reshape(())
    if None not in packed.item_shape:
        return nn.gather(packed.values.reshape(packed.length, *packed.item_shape), number)
    _, start, count = _place(packed, position, 0)
    own = sizes_of(nn.gather(packed.shapes, number))
    shape = [
        n if shared is None else shared for n, shared in zip(own, packed.item_shape, strict=True)
    ]
    return nn.slice_(packed.values, starts=[start], shape=[count], steps=[1]).reshape(shape)


@converter("SequenceInsert")
def insert(sequence: OnnxValue, item: OnnxValue, position: OnnxValue | None) -> OnnxValue:
    if (k := _listed_position(sequence, position, 1)) is not None:
        assert isinstance(sequence, ListedSequence)
        return ListedSequence([*sequence.items[:k], item, *sequence.items[k:]], sequence.element)
    old, new = _packed(sequence, item.ndim), ListedSequence([item], item.element).packed()
    shape = shared_shape(old.item_shape, item.shape) or ()
    if position is None:
        values, shapes = nn.concat(old.values, new.values), nn.concat(old.shapes, new.shapes)
        return PackedSequence(values, shapes, shape)
    number, start, _ = _place(old, position, 1)
    values = _spliced(old.values, start, 0, new.values)
    return PackedSequence(values, _spliced(old.shapes, number, 0, new.shapes), shape)


@converter("SequenceErase")
def erase(sequence: OnnxValue, position: OnnxValue | None) -> OnnxValue:
    if (k := _listed_position(sequence, position, 0)) is not None:
        assert isinstance(sequence, ListedSequence)
        return ListedSequence([*sequence.items[:k], *sequence.items[k + 1 :]], sequence.element)
    old = _packed(sequence)
    number, start, count = _place(old, position, 0)
    values, shapes = _spliced(old.values, start, count), _spliced(old.shapes, number, 1)
    return PackedSequence(values, shapes, old.item_shape)


def _offsets(lengths: Tensor, shape: list[Size], axis: int) -> Tensor:
    """Where each element of a tensor lies among its parts, which have `lengths` along the axis."""
    outer, extent, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    ends, zero = nn.cumsum(lengths), lect.constant(0, np.int64)
    marks = nn.broadcast_to(zero, shape=[extent + 1])
    marks = nn.scatter_elements(marks, ends, ends * 0 + 1, reduction="add")
    part = nn.cumsum(marks)[:extent]
    own, start = nn.gather(lengths, part), nn.gather(ends - lengths, part)
    rows = start * (outer - 1) + nn.iota(count=extent) + nn.iota(count=outer)[:, None] * own
    return (rows[:, :, None] * inner + nn.iota(count=inner)).reshape(shape)


@converter("SplitToSequence")
def split(x: Tensor, split: OnnxValue | None, *, axis: int = 0, keepdims: int = 1) -> OnnxValue:
    axis = normalized(axis, x.ndim)
    extent, chunk = x.shape[axis], split.sizes()[0] if split and not split.ndim else 1
    count = split.size if split and split.ndim else (extent + chunk - 1) // chunk
    if isinstance(count, int) and count <= _MOST_LISTED:
        if split and split.ndim:
            return ListedSequence(nn.split(x, sizes=split.sizes(), axis=axis), x.element_type)
        starts = [k * chunk for k in range(count)]
        keys = [slice(start, start + chunk) if split or keepdims else start for start in starts]
        return ListedSequence([x[(slice(None),) * axis + (key,)] for key in keys], x.element_type)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if split is None:
        shape = (*before, *[1] * keepdims, *after)
        shapes = nn.broadcast_to(lect.constant(list(shape), np.int64), shape=[count, len(shape)])
        order = [axis, *range(axis), *range(axis + 1, x.ndim)]
        return PackedSequence(x.transpose(order).reshape(x.size), shapes, shape)
    if split.ndim:
        lengths = split.tensor.astype(np.int64)
        lect.require_equal(
            sizes_of(lengths.sum())[0], extent, "the parts do not add up to the axis"
        )
    else:
        lengths = nn.minimum(extent - nn.iota(count=count) * chunk, chunk)
    flat, places = x.reshape(x.size), _offsets(lengths, list(x.shape), axis).reshape(x.size)
    whole = lect.constant(list(x.shape), np.int64)
    shapes = nn.select(np.arange(x.ndim) == axis, lengths[:, None], whole)
    return PackedSequence(nn.scatter_elements(flat, places, flat), shapes, (*before, None, *after))


@converter("ConcatFromSequence")
def concat(sequence: OnnxValue, *, axis: int, new_axis: int = 0) -> Any:
    if isinstance(sequence, ListedSequence):
        parts = [item.tensor for item in sequence.items]
        return np.stack(parts, axis) if new_axis else nn.concat(*parts, axis=axis)  # type: ignore[call-overload,unused-ignore]
    packed = _packed(sequence)
    shared, count = packed.item_shape, packed.length
    axis = normalized(axis, len(shared) + new_axis)
    lect.require(count - 1, "the sequence is empty")
    shape: list[Any] = list(shared)
    if None in shared:
        least, most = (f(packed.shapes, axes=[0]) for f in (nn.reduce_min, nn.reduce_max))
        measured = sizes_of(nn.concat(least, most - least, packed.shapes.sum(axis=0)))
        for k in (k for k, size in enumerate(shared) if size is None):
            first, spread, total = measured[k :: len(shared)]
            shape[k] = total if k == axis and not new_axis else first
            if new_axis or k != axis:
                lect.require(-spread, f"the items of the sequence differ in size on axis {k}")
    if not new_axis and shared[axis] is None:
        return nn.gather(packed.values, _offsets(packed.shapes[:, axis], shape, axis))
    order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
    stack = packed.values.reshape(count, *shape).transpose(order)
    return (
        stack if new_axis else stack.reshape(*shape[:axis], count * shape[axis], *shape[axis + 1 :])
    )


@converter("OptionalHasElement")
def has_element(optional: OnnxValue | None) -> Any:
    return np.bool_(optional is not None)


@converter("OptionalGetElement")
def get_element(optional: OnnxValue) -> OnnxValue:
    return optional
