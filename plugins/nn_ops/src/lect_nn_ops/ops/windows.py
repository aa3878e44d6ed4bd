"""The geometry of a window that slides over the axes after batch and channel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lect
from lect import LectError, Size, Tensor, sizes
from lect_nn_ops.shapes import require_rank

# Up to so many taps along an axis, a loop of constant length is worth the taps that it wastes.
_SHORT_WINDOW = 8


@dataclass(frozen=True)
class WindowDimension:
    """How a window of `taps` elements moves along one axis of `extent`, with its padding."""

    extent: Size
    taps: Size
    stride: int
    dilation: int
    pad_before: Size
    pad_after: Size

    @property
    def span(self) -> Size:
        return (self.taps - 1) * self.dilation + 1

    @property
    def slack(self) -> Size:
        """How far the window can move."""
        return self.pad_before + self.extent + self.pad_after - self.span

    def output_size(self, ceil_mode: bool = False) -> Size:
        """With `ceil_mode` the last may overhang the end, if it starts before the end's padding."""
        lect.require(
            sizes.minimum(self.pad_before, self.pad_after), "the pads must not be negative"
        )
        steps = self.slack // self.stride
        if ceil_mode:
            last_start = (self.pad_before + self.extent - 1) // self.stride
            steps = sizes.minimum((self.slack + self.stride - 1) // self.stride, last_start)
        lect.require(
            steps + 1, f"a window that spans {self.span} does not fit into {self.extent} elements"
        )
        return steps + 1

    def position(self, place: Any, tap: Any) -> Any:
        """The index that a tap reads. In the padding it is out of range."""
        return place * self.stride + tap * self.dilation - self.pad_before

    @property
    def visited_taps(self) -> Size:
        """How many taps a pool reads: no more than the input can hold, however long the window."""
        most = (self.extent + self.dilation - 1) // self.dilation
        is_short = isinstance(self.taps, int) and self.taps <= _SHORT_WINDOW
        if is_short and not isinstance(most, int):
            return self.taps
        return sizes.maximum(sizes.minimum(self.taps, most), 1)

    def visited_position(self, place: Any, visit: Any) -> Any:
        """The index that one of `visited_taps` reads. They are consecutive taps of the window, and
        include all that are inside the input.
        """
        spare: Any = self.taps - self.visited_taps
        if spare == 0 or self.pad_before == 0:
            return self.position(place, visit)
        in_padding = (self.dilation - 1 - self.position(place, 0)) // self.dilation
        return self.position(place, np.minimum(np.maximum(in_padding, 0), spare) + visit)


def window_dimensions(
    x: Tensor,
    taps: Sequence[Size],
    strides: Sequence[int] | None,
    pads: Sequence[Size] | None,
    dilations: Sequence[int] | None,
) -> list[WindowDimension]:
    """The window along each spatial axis of x. `pads` holds all the begins, then all the ends."""
    require_rank(x, 3)
    rank = x.ndim - 2
    pads = per_axis("pads", pads, 2 * rank, 0)
    columns = (
        x.shape[2:],
        per_axis("kernel", taps, rank, 1, least=1),
        per_axis("strides", strides, rank, 1, least=1),
        per_axis("dilations", dilations, rank, 1, least=1),
        pads[:rank],
        pads[rank:],
    )
    return [WindowDimension(*row) for row in zip(*columns, strict=True)]


def per_axis(
    name: str, values: Sequence[Size] | None, count: int, default: int, least: int | None = None
) -> Sequence[Any]:
    if values is None:
        return [default] * count
    if len(values) != count:
        raise LectError(f"the {name} must have {count} entries, not {list(values)}")
    if least is not None:
        for value in values:
            lect.require(value - least, f"the {name} must be {least} or more, not {list(values)}")
    return values


def positions(
    window: Sequence[WindowDimension], places: Sequence[Any], taps: Sequence[Any]
) -> list[Any]:
    return [dim.position(*at) for dim, *at in zip(window, places, taps, strict=True)]
