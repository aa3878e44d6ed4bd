"""Ops that take a part of a tensor, or add a border to it."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import Dim, Size, Tensor, sizes
from lect_onnx.converters.axes import by_axis, length_of, normalized
from lect_onnx.importing.operand import Operand, sizes_of, sizes_tensor
from lect_onnx.importing.registry import converter

# From here on, a number is how an exporter says "to the end".
_FAR = (1 << 31) - 1


@converter("Slice")
def slice_(
    x: Tensor, starts: Operand, ends: Operand, axes: Operand | None, steps: Operand | None
) -> Any:
    count = length_of(starts)
    axes = axes or Operand.of(np.arange(count))
    steps = steps or Operand.of(np.ones(count, np.int64))
    chosen, strides = axes.integers(), steps.integers()
    if chosen is None or strides is None or starts.known is None or ends.known is None:
        return _slice_by_data(x, starts.tensor, ends.tensor, axes, steps)
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(chosen, starts.sizes(), ends.sizes(), strides, strict=True):
        extent = x.shape[normalized(axis, x.ndim)]
        key[axis] = slice(_end_of(start, extent), _end_of(end, extent), step)
    return x[tuple(key)]


def _end_of(position: Size, extent: Size) -> Size:
    """An end of a slice, in a form whose sign is known."""
    if isinstance(position, int):
        return position << 32 if abs(position) >= _FAR and isinstance(extent, Dim) else position
    if sizes.nonnegative(position) or sizes.nonnegative(-position - 1):
        return position
    is_negative = sizes.minimum(sizes.maximum(-position, 0), 1)
    return sizes.maximum(position + is_negative * extent, 0)


def _slice_by_data(x: Tensor, starts: Tensor, ends: Tensor, axes: Operand, steps: Operand) -> Any:
    extents = sizes_tensor(x.shape)
    step = by_axis(steps.tensor, axes, x.ndim, 1)
    low, high = nn.select(step > 0, 0, -1), nn.select(step > 0, extents, extents - 1)

    def clamped(given: Tensor, default: Any) -> Any:
        position = by_axis(given, axes, x.ndim, default)
        return nn.minimum(
            nn.maximum(nn.select(position < 0, position + extents, position), low), high
        )

    start = clamped(starts, 0)
    counts = nn.maximum(-((start - clamped(ends, extents)) // step), 0)
    known = axes.integers()
    sliced = range(x.ndim) if known is None else [normalized(axis, x.ndim) for axis in known]
    for axis, count in zip(sliced, sizes_of(nn.gather(counts, np.array(sliced))), strict=True):
        x = nn.gather(x, start[axis] + step[axis] * nn.iota(count=count), axis=axis)
    return x
