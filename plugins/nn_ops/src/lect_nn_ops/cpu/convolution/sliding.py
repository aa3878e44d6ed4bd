"""Depthwise convolution and pooling, where each channel has its own small window.

Vectors run along the channels. The window moves along the last axis of space in registers, and
loads only the columns that it has not seen.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_nn_ops.cpu.convolution.panels import pinned
from lect_nn_ops.cpu.tiles import ceil_div
from lect_nn_ops.ops.windows import Slide, positions

_MOST_TAPS = 49  # Each is written out in the code.
_PLACES_A_TASK = 64

Combine: TypeAlias = Callable[[Sequence[Scalar], Sequence[Any]], Any]
"""From the taps of a window, in row-major order, and its place to the result there."""


def suits(taps: Sequence[Size]) -> bool:
    count = sizes.product(taps)
    return isinstance(count, int) and count <= _MOST_TAPS


def depthwise(x: Tensor, w: Tensor, slides: Sequence[Slide]) -> Tensor:
    filters = kx.materialize(w.reshape(w.shape[0], -1).transpose())

    def weighted(channel: Scalar, mask: Scalar | None) -> Combine:
        weights = [kx.memory(filters).read([tap, channel], mask) for tap in range(len(filters))]
        return lambda taps, _: functools.reduce(operator.add, map(operator.mul, taps, weights))

    return _slide(x, slides, False, 0, weighted)


def maxima(x: Tensor, slides: Sequence[Slide], ceil_mode: bool) -> Tensor:
    def largest(taps: Sequence[Scalar], places: Sequence[Any]) -> Scalar:
        return functools.reduce(kx.maximum, taps)

    lowest = -math.inf if x.element_type.kind == "f" else int(np.iinfo(x.dtype).min)
    return _slide(x, slides, ceil_mode, lowest, lambda *_: largest)


def means(x: Tensor, slides: Sequence[Slide], ceil_mode: bool, count_include_pad: bool) -> Tensor:
    def counted(slide: Slide, place: Any) -> Any:
        low, high = (-slide.before, slide.after) if count_include_pad else (0, 0)
        reached = [kernel.scalar(slide.position(place, tap)) for tap in range(int(slide.taps))]
        return sum(((at >= low) & (at < slide.extent + high)).astype(np.int32) for at in reached)

    def mean(taps: Sequence[Scalar], places: Sequence[Any]) -> Any:
        count = math.prod(map(counted, slides, places)).astype(taps[0].element)
        return functools.reduce(operator.add, taps) / count

    return _slide(x, slides, ceil_mode, 0, lambda *_: mean)


def _slide(
    x: Tensor,
    slides: Sequence[Slide],
    ceil_mode: bool,
    fill: float,
    combiner: Callable[[Scalar, Scalar | None], Combine],
) -> Tensor:
    """`combiner` is called once for each vector of channels, outside the loop over places."""
    *outer, last = slides
    *outer_places, length = [slide.places(ceil_mode) for slide in slides]
    images, channels, element = x.shape[0], x.shape[-1], x.element_type.carrier
    width, taps = kx.machine().vector_bytes // element.dtype.itemsize, int(last.taps)
    outer_taps = list(itertools.product(*(range(int(slide.taps)) for slide in outer)))
    shift, remainder = divmod(last.stride, last.dilation)
    seen = 0 if remainder else max(taps - shift, 0)

    def run(result: kx.Memory, at: Sequence[Any], channel: Scalar, mask: Scalar | None) -> None:
        image, *places, part = at
        first, combine = part * _PLACES_A_TASK, combiner(channel, mask)

        def column(place: Any, tap: int) -> list[Scalar]:
            keys = [positions(slides, [*places, place], [*row, tap]) for row in outer_taps]
            return [read_padded(x, [image, *key, channel], mask, fill) for key in keys]

        kept = [[kx.Variable(value) for value in column(first, tap)] for tap in range(seen)]
        for step in kx.loop(kx.minimum(length - first, _PLACES_A_TASK)):
            columns = [[variable.value for variable in old] for old in kept]
            columns += [column(first + step, tap) for tap in range(seen, taps)]
            window = [value for row in zip(*columns, strict=True) for value in row]
            here = [*places, first + step]
            result.write([image, *here, channel], combine(window, here), mask)
            for old, new in zip(kept, columns[taps - seen :], strict=True):
                for variable, value in zip(old, new, strict=True):
                    variable.value = value

    def task(result: kx.Memory, *indices: Scalar) -> None:
        at = [kernel.scalar(pinned(index)) for index in indices]
        for channel, mask in kx.vectors(channels, width):
            run(result, at, channel, mask)

    shape = [images, *outer_places, length, channels]
    return kx.launch(  # type: ignore[no-any-return]
        task,
        x.ir_context.foundation.tensor_type(shape, element),
        tasks=[images, *outer_places, ceil_div(length, _PLACES_A_TASK)],
        work=sizes.product(shape) * len(outer_taps) * taps // width,
    )


def read_padded(x: Tensor, key: Sequence[Any], mask: Scalar | None, fill: float = 0) -> Scalar:
    """A vector of channels, or `fill` if its position is outside the image.

    The test is a branch: it is predicted well, and not every processor has cheap masked loads.
    """
    inside = kernel.scalar(True)
    for position, extent in zip(key[1:-1], x.shape[1:-1], strict=True):
        inside &= (kernel.scalar(position) >= 0) & (kernel.scalar(position) < extent)
    value = kx.Variable(fill, x.element_type.carrier, key[-1].lanes)
    for _ in kx.when(inside):
        value.value = kx.memory(x).read(key, mask)
    return value.value
