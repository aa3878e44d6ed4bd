"""Depthwise convolution and pooling, where each channel has its own small window.

Vectors run along the channels, and the window moves along the last axis of space. Each column of
the input is loaded once, and goes into the partial results of all the windows that hold it.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

import lect_kernel as kernel
from lect import ElementType, Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div, even_split, pinned
from lect_nn_ops.ops.pooling import counted_taps
from lect_nn_ops.ops.windows import WindowDimension, positions

_MIN_PLACES, _MAX_PLACES = 8, 64
_CACHE_WAY_BYTES = 4096

Read: TypeAlias = Callable[[Sequence[Any], Scalar | None], Scalar]
Absorb: TypeAlias = Callable[[Scalar | None, Sequence[Scalar], int], Scalar]
"""From a window's result so far, one more column of it, and which that is, to the new result."""


def depthwise(
    machine: kx.Machine,
    x: Tensor,
    w: Tensor,
    dims: Sequence[WindowDimension],
    fill: Tensor | float = 0,
) -> Tensor:
    """In the type that the filters are computed in. The padding is of `fill`."""
    element = w.element_type.carrier
    filters = kx.materialize(w.reshape(w.shape[0], -1, w.shape[-1]).transpose())
    columns, rows = map(int, filters.shape[:2])

    def weighing(channel: Scalar, mask: Scalar | None) -> Absorb:
        read = kx.memory(filters).read
        weights = [[read([c, r, channel], mask) for r in range(rows)] for c in range(columns)]

        def absorb(total: Scalar | None, column: Sequence[Scalar], tap: int) -> Scalar:
            products = [v.astype(element) * k for v, k in zip(column, weights[tap], strict=True)]
            return functools.reduce(operator.add, products if total is None else [total, *products])

        return absorb

    return _slide(
        machine, x, dims, weighing, channels=w.shape[0], registers=1, fill=fill, element=element
    )


def maxima(
    machine: kx.Machine, x: Tensor, dims: Sequence[WindowDimension], ceil_mode: bool
) -> Tensor:
    lowest = -math.inf if x.element_type.kind == "f" else int(np.iinfo(x.dtype).min)
    return _slide(
        machine, x, dims, lambda *_: _reducing(kx.maximum), ceil_mode=ceil_mode, fill=lowest
    )


def means(
    machine: kx.Machine,
    x: Tensor,
    dims: Sequence[WindowDimension],
    ceil_mode: bool,
    count_include_pad: bool,
) -> Tensor:
    sums = _slide(machine, x, dims, lambda *_: _reducing(operator.add), ceil_mode=ceil_mode)

    def mean(*at: Scalar) -> Any:
        return sums[at] / counted_taps(dims, at[1:-1], count_include_pad).astype(sums.dtype)

    return kernel.compute(sums.shape, mean)


def _reducing(function: Callable[[Scalar, Scalar], Scalar]) -> Absorb:
    def absorb(total: Scalar | None, column: Sequence[Scalar], tap: int) -> Scalar:
        reduced = functools.reduce(function, column)  # The same for each window, so done once.
        return reduced if total is None else function(total, reduced)

    return absorb


def _slide(
    machine: kx.Machine,
    x: Tensor,
    dims: Sequence[WindowDimension],
    absorber: Callable[[Scalar, Scalar | None], Absorb],
    *,
    channels: Size | None = None,
    ceil_mode: bool = False,
    fill: Tensor | float = 0,
    registers: int = 2,
    element: ElementType | None = None,
) -> Tensor:
    """`absorber` is called once for each vector of channels, outside the loop over places."""
    *outer, last = dims
    *outer_places, length = [dim.output_size(ceil_mode) for dim in dims]
    images, element = x.shape[0], element or x.element_type.carrier
    channels = x.shape[-1] if channels is None else channels  # Filters may know what x leaves open.
    lanes, taps = machine.vector_bytes // element.dtype.itemsize, int(last.taps)
    rows = list(itertools.product(*(range(int(dim.taps)) for dim in outer)))
    # The next window has each column so many taps earlier, and has already seen so many.
    shift = taps if last.stride % last.dilation else last.stride // last.dilation
    seen = max(taps - shift, 0)
    span = _places_a_task(machine, length, kx.typical(channels) * x.dtype.itemsize, len(rows))

    def run(result: kx.Memory, at: Sequence[Any], channel: Scalar, mask: Scalar | None) -> None:
        image, *places, part = at
        first, absorb = part * span, absorber(channel, mask)

        def advanced(partial: Sequence[Scalar], place: Any, new: range, read: Read) -> list[Scalar]:
            totals = dict(enumerate(partial))
            for tap in new:
                keys = [positions(dims, [*places, place], [*row, tap]) for row in rows]
                column = [read([image, *key, channel], mask) for key in keys]
                for window, its_tap in enumerate(range(tap, -1, -shift)):
                    totals[window] = absorb(totals.get(window), column, its_tap)
            return list(totals.values())

        def walk(start: Any, count: Any, read: Read) -> None:
            for step in kx.loop(count):
                place = start + step
                done, *begun = advanced([k.value for k in kept], place, range(seen, taps), read)
                result.write([image, *places, place, channel], done, mask)
                for variable, total in zip(kept, begun, strict=True):
                    variable.value = total

        outside = kernel.element(fill, []) if isinstance(fill, Tensor) else fill
        checked = functools.partial(read_padded, x, fill=outside)
        kept = [kx.Variable(total) for total in advanced([], first, range(seen), checked)]
        count = kx.minimum(length - first, span)
        # Most windows meet no padding, and have a loop without tests.
        is_clear = kernel.scalar(last.position(first, seen)) >= 0
        for dim, place in zip(outer, places, strict=True):
            is_clear &= _is_inside(dim.position(place, 0), dim.extent - dim.span + 1)
        inside = (last.pad_before + last.extent - last.span) // last.stride + 1 - first
        clear = pinned(kx.where(is_clear, kx.maximum(kx.minimum(inside, count), 0), 0))
        walk(first, clear, kx.memory(x).read)
        walk(first + clear, count - clear, checked)

    def task(result: kx.Memory, *indices: Scalar) -> None:
        for channel, mask in channel_vectors(channels, lanes, registers):
            run(result, indices, channel, mask)

    shape = [images, *outer_places, length, channels]
    return kx.launch(
        task,
        x.ir_context.foundation.tensor_type(shape, element),
        tasks=[images, *outer_places, ceil_div(length, span)],
        work=sizes.product(shape) * len(rows) * taps // lanes,
    )


def _places_a_task(machine: kx.Machine, length: Size, pixel_bytes: int, rows: int) -> int:
    """How many places a task takes. Their cache lines should last until the next channels' turn,
    but pixels that are a large power of two apart compete for a few of the cache's sets.
    """
    lines = machine.l1_bytes // math.gcd(pixel_bytes, _CACHE_WAY_BYTES)
    return even_split(length, min(max(lines // (rows + 1), _MIN_PLACES), _MAX_PLACES))


def channel_vectors(
    channels: Size, lanes: int, registers: int
) -> Iterator[tuple[Scalar, Scalar | None]]:
    """Covers the channels with vectors of up to so many registers.

    The last one reaches back over its neighbour if it can, which needs no mask and no more code.
    """
    if not isinstance(channels, int) or channels < lanes:
        yield from kx.vectors(channels, lanes)
        return
    width = lanes * registers if channels % (lanes * registers) == 0 else lanes
    for i in kx.loop(ceil_div(channels, width)):
        yield kx.minimum(i * width, channels - width) + kx.lanes(width), None


def read_padded(x: Tensor, key: Sequence[Any], mask: Scalar | None, fill: Any = 0) -> Scalar:
    """A vector of channels, or `fill` if its position is outside the image.

    The test is a branch: it is predicted well, and not every processor has cheap masked loads.
    """
    inside = kernel.scalar(True)
    for position, extent in zip(key[1:-1], x.shape[1:-1], strict=True):
        inside &= _is_inside(position, extent)
    value = kx.Variable(fill, x.element_type.carrier, key[-1].lanes)
    for _ in kx.when(inside):
        value.value = kx.memory(x).read(key, mask)
    return value.value


def _is_inside(position: Any, extent: Size) -> Scalar:
    return (kernel.scalar(position) >= 0) & (kernel.scalar(position) < extent)
