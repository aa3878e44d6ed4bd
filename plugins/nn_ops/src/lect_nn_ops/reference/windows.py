"""Convolution and pooling, one tap of the window at a time over the whole tensor."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lect_nn_ops.reference.numbers import Array, converted, kernels, largest, lowest, wide


class _Window:
    """A window's attributes, as arrays with an entry for each spatial axis."""

    def __init__(
        self,
        kernel: Sequence[int],
        strides: Sequence[int] | None,
        pads: Sequence[int] | None,
        dilations: Sequence[int] | None,
    ) -> None:
        rank = len(kernel)
        self.kernel = tuple(kernel)
        self.strides = np.array(strides or [1] * rank)
        self.dilations = np.array(dilations or [1] * rank)
        self.before, self.after = np.reshape(pads or [0] * 2 * rank, (2, rank))
        self.span = (np.array(kernel) - 1) * self.dilations + 1

    def places(self, x: Array, ceil_mode: bool = False) -> Any:
        room = self.before + x.shape[2:] + self.after - self.span
        if not ceil_mode:
            return room // self.strides + 1
        starting_inside = -(-(self.before + x.shape[2:]) // self.strides)
        return np.minimum(-(-room // self.strides) + 1, starting_inside)

    def taps(self, padded: Any, places: Any) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Each tap, with a view of the elements that it meets."""
        for tap in np.ndindex(self.kernel):
            starts = self.dilations * tap
            yield (
                tap,
                padded[..., *map(slice, starts, starts + places * self.strides, self.strides)],
            )

    def met(self, axis: int, places: int, start: int, stop: int) -> tuple[Array, Array]:
        """For each place, the first index from `start` to `stop` that taps meet, and how many."""
        origins, gap = (
            np.arange(places) * self.strides[axis] - self.before[axis],
            self.dilations[axis],
        )
        first, last = (
            np.clip(-((origins - end) // gap), 0, self.kernel[axis]) for end in (start, stop)
        )
        return origins + first * gap, last - first

    def pooled(self, x: Array, ceil_mode: bool, function: np.ufunc, identity: Any) -> Array:
        """Reduces the windows one axis at a time, without the taps that meet no element."""
        for axis, places in enumerate(self.places(x, ceil_mode)):
            x = np.moveaxis(x, 2 + axis, -1)
            firsts, counts = self.met(axis, places, 0, x.shape[-1])
            total = np.full((*x.shape[:-1], places), identity, x.dtype)
            for tap in range(counts.max(initial=0)):
                elements = x.take(firsts + tap * self.dilations[axis], -1, mode="clip")
                function(total, elements, out=total, where=tap < counts)
            x = np.moveaxis(total, -1, 2 + axis)
        return x


def _surrounded(x: Array, before: Any, after: Any) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)])


def _finished(total: Array, bias: Array | None, dtype: np.dtype[Any]) -> Array:
    if bias is not None:
        total = total + wide(bias).reshape(-1, *[1] * (total.ndim - 2))
    return converted(total, dtype)


def _conv(x: Array, w: Array, bias: Array | None, *, groups: int, **geometry: Any) -> Array:
    window = _Window(w.shape[2:], **geometry)
    places, (outputs, depth) = window.places(x), w.shape[:2]
    filters: Any = wide(w).reshape(groups, outputs // groups, depth, *window.kernel)
    total = np.zeros((len(x), *filters.shape[:2], math.prod(places)), filters.dtype)
    for tap, met in window.taps(
        _surrounded(wide(x), window.before, window.after + window.strides), places
    ):
        columns = met.reshape(len(x), groups, depth, total.shape[-1])
        total += np.ascontiguousarray(filters[..., *tap]) @ np.ascontiguousarray(columns)
    return _finished(total.reshape(len(x), outputs, *places), bias, x.dtype)


def _conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None,
    *,
    groups: int,
    output_padding: Sequence[int] | None,
    **geometry: Any,
) -> Array:
    window, places = _Window(w.shape[2:], **geometry), np.array(x.shape[2:])
    filters: Any = wide(w).reshape(groups, len(w) // groups, *w.shape[1:])
    columns = wide(x).reshape(len(x), *filters.shape[:2], math.prod(places))
    whole: Any = np.zeros(
        (len(x), groups * w.shape[1], *(places * window.strides + window.span)), filters.dtype
    )
    for tap, reached in window.taps(whole, places):
        reached += (np.ascontiguousarray(filters[..., *tap].mT) @ columns).reshape(reached.shape)
    ends = (places - 1) * window.strides + window.span + (output_padding or 0) - window.after
    front = np.maximum(-window.before, 0)
    whole = _surrounded(whole, front, np.maximum(ends - whole.shape[2:], 0))
    return _finished(whole[..., *map(slice, window.before + front, ends + front)], bias, x.dtype)


def _max_pool(x: Array, *, ceil_mode: bool, **geometry: Any) -> Array:
    window = _Window(**geometry)

    def pick(values: Array) -> Any:
        return window.pooled(values, ceil_mode, np.maximum, lowest(values.dtype))

    return largest(pick, x)


def _avg_pool(x: Array, *, ceil_mode: bool, count_include_pad: bool, **geometry: Any) -> Array:
    window = _Window(**geometry)
    counts: Any = 1.0
    for axis, places in enumerate(window.places(x, ceil_mode)):
        start, stop = 0, x.shape[2 + axis]
        if count_include_pad:
            start, stop = -window.before[axis], stop + window.after[axis]
        counts = np.multiply.outer(counts, window.met(axis, places, start, stop)[1])
    return converted(window.pooled(wide(x), ceil_mode, np.add, 0) / counts, x.dtype)


KERNELS = kernels(
    {"conv": _conv, "conv_transpose": _conv_transpose, "max_pool": _max_pool, "avg_pool": _avg_pool}
)
