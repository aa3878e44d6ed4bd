"""How a variable's elements are arranged in the array that is written or read.

Ops never see blocks: a program unpacks its NC4HW4 inputs, and packs its NC4HW4 outputs.
"""

from __future__ import annotations

import math
import typing
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from lect.errors import LectError

Layout: TypeAlias = Literal["NCHW", "NHWC", "NC4HW4"]

CHANNEL_BLOCK = 4
"""How many channels NC4HW4 keeps together, on an axis of their own at the end."""


@dataclass(frozen=True)
class Info:
    """`shape` is what ops see, which for NC4HW4 is as for NCHW."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    layout: Layout

    @property
    def array_shape(self) -> tuple[int, ...]:
        """The shape of the array that is written or read."""
        if self.layout != "NC4HW4":
            return self.shape
        batch, channels, *spatial = self.shape
        return (batch, -(-channels // CHANNEL_BLOCK), *spatial, CHANNEL_BLOCK)

    @property
    def size(self) -> int:
        """The number of elements in that array, padding included."""
        return math.prod(self.array_shape)


def check_layout(layout: Layout, rank: int) -> None:
    if layout not in typing.get_args(Layout):
        raise LectError(f"the layout must be one of {typing.get_args(Layout)}, not {layout!r}")
    if layout == "NC4HW4" and rank < 2:
        raise LectError(f"NC4HW4 needs a batch and channels, but the rank is {rank}")


def unblocked(layout: Layout) -> Layout:
    """The layout in which ops see a variable."""
    return "NCHW" if layout == "NC4HW4" else layout


def convert_layout(x: Any, *, source: Layout, to: Layout, channels: Any = None) -> Any:
    """Stands for the conversion op, which a plugin gives through `lect_array_functions`."""
    return (
        x if source == to else x.apply(convert_layout, x, source=source, to=to, channels=channels)
    )
