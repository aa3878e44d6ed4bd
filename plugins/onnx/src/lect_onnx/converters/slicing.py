"""Ops that take a part of a tensor, or add a border to it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import Dim, Size, Tensor, sizes
from lect_onnx.converters.axes import by_axis, length_of, normalized
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.shape_arithmetic import rounded
from lect_onnx.importing.value import OnnxValue, sizes_of, sizes_tensor

# From here on, a number is how an exporter says "to the end".
_FAR = (1 << 31) - 1


@converter("Slice")
def slice_(
    x: Tensor, starts: OnnxValue, ends: OnnxValue, axes: OnnxValue | None, steps: OnnxValue | None
) -> Any:
    count = length_of(starts)
    axes = axes or OnnxValue.of(np.arange(count))
    steps = steps or OnnxValue.of(np.ones(count, np.int64))
    chosen, strides = axes.integers(), steps.integers()
    if chosen is None or strides is None or starts.known is None or ends.known is None:
        return _slice_by_data(x, starts.tensor, ends.tensor, axes, steps)
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(chosen, starts.sizes(), ends.sizes(), strides, strict=True):
        extent = x.shape[normalized(axis, x.ndim)]
        first = _end_of(start, extent)
        if step < 0 and not sizes.nonnegative(first):  # Unlike NumPy's, it cannot precede the axis.
            first = sizes.maximum(first + extent, 0)
        key[axis] = slice(first, _end_of(end, extent), step)
    return x[tuple(key)]


def _end_of(position: Size, extent: Size) -> Size:
    """An end of a slice, in a form whose sign is known."""
    if isinstance(position, int):
        return position << 32 if abs(position) >= _FAR and isinstance(extent, Dim) else position
    if sizes.nonnegative(position) or sizes.nonnegative(-position - 1):
        return position
    is_negative = sizes.minimum(sizes.maximum(-position, 0), 1)
    return sizes.maximum(position + is_negative * extent, 0)


def _slice_by_data(
    x: Tensor, starts: Tensor, ends: Tensor, axes: OnnxValue, steps: OnnxValue
) -> Tensor:
    extents = sizes_tensor(x.shape)
    step = by_axis(steps.tensor, axes, x.ndim, 1)
    back = (step < 0).astype(np.int64)

    def clamped(given: Tensor, default: Any, lowest: Any) -> Any:
        position = by_axis(given, axes, x.ndim, default)
        position = nn.select(position < 0, position + extents, position)
        return nn.minimum(nn.maximum(position, lowest), extents - back)

    start = clamped(starts, 0, 0)
    counts = nn.maximum(-((start - clamped(ends, extents, -back)) // step), 0)
    known = axes.integers()
    sliced = range(x.ndim) if known is None else [normalized(axis, x.ndim) for axis in known]
    for axis, count in zip(sliced, sizes_of(nn.gather(counts, np.array(sliced))), strict=True):
        x = nn.gather(x, start[axis] + step[axis] * nn.iota(count=count), axis=axis)
    return x


@converter("Split")
def split(
    x: Tensor,
    split: OnnxValue | None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    node: NodeInfo,
) -> Any:
    if split is not None and split.size != 0:
        return nn.split(x, sizes=split.sizes(), axis=axis)
    count, extent = len(node.outputs), x.shape[normalized(axis, x.ndim)]
    if num_outputs is None:
        return nn.split(x, sizes=[extent // count] * count, axis=axis)
    chunk = (extent + count - 1) // count
    ends = [sizes.minimum(chunk * k, extent) for k in range(1, count)]
    parts = [end - start for start, end in itertools.pairwise([0, *ends, extent])]
    return nn.split(x, sizes=parts, axis=axis)


@converter("Pad")
def pad(
    x: Tensor,
    pads: OnnxValue,
    value: OnnxValue | None,
    axes: OnnxValue | None,
    *,
    mode: Any = "constant",
) -> Tensor:
    fill = None if value is None or value.size == 0 else value.cast(x.element_type)
    amounts = pads.signed_sizes() if axes is None else _pads_of_all_axes(pads, axes, x.ndim)
    if len(amounts) == 2 * x.ndim:
        before, after = amounts[: x.ndim], amounts[x.ndim :]
        axes_of = zip(x.shape, before, after, strict=True)
        amounts = [*before, *(rounded(n + b + a) - n - b for n, b, a in axes_of)]
    return nn.pad(x, fill, pads=amounts, mode=mode)


def _pads_of_all_axes(pads: OnnxValue, axes: OnnxValue, rank: int) -> Sequence[Size]:
    if (known := axes.integers()) is None:
        sides = [by_axis(side, axes, rank, 0) for side in pads.tensor.reshape(2, length_of(axes))]
        return OnnxValue.of(nn.concat(*sides)).signed_sizes()
    places = [side + normalized(axis, rank) for side in (0, rank) for axis in known]
    amounts = dict(zip(places, pads.signed_sizes(), strict=True))
    return [amounts.get(place, 0) for place in range(2 * rank)]
