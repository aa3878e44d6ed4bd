"""Direct convolution: a matrix product whose left operand is never built.

A row of it is one window, whose elements lie at the window's start plus offsets that all windows
share. A task takes a band of rows and a chunk of the filters that stays in the cache. Each tile of
the band runs down all the chunk's panels, so that results are written nearly in order.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_nn_ops.cpu.convolution.panels import evenly, fetch_ahead, pinned, snug_tile
from lect_nn_ops.cpu.tiles import Tile, ceil_div, cycles, grid, packed
from lect_nn_ops.ops.padding import pad
from lect_nn_ops.ops.windows import Slide

_CHUNKS_IN_CACHE = 8
_ROWS_A_BAND = 256  # Enough to pay for fetching a chunk.
_LONGEST_RUN = 8  # Steps that are written out in the code.
_MOST_REPEATED_ROWS = 1 / 40


def convolve(
    x: Tensor,
    w: Tensor,
    slides: Sequence[Slide],
    groups: int,
    is_channels_last: bool,
    shuffle_groups: int,
) -> Tensor:
    outputs, depth = map(int, w.shape[:2])
    tile = snug_tile(outputs // groups, x.element_type.carrier.dtype)
    if depth % tile.group or shuffle_groups > 1 or not is_channels_last:
        tile = dataclasses.replace(tile, group=1)  # A pair must be neighbours in memory.
    source = kx.materialize(tile.left_operand(_padded(x, slides, is_channels_last)))
    steps = depth // tile.group
    windows = _Windows(source, tile, slides, groups, steps, is_channels_last, shuffle_groups)
    filters = _Filters(w, tile, groups)
    places = [x.shape[0], *(slide.places() for slide in slides)]
    rows = sizes.product(places)
    all_tiles, cache = ceil_div(rows, tile.height), kx.machine().l2_bytes
    chunk, tiles = filters.count, 1
    # Filters that fit are not split: from layer to layer, each thread then keeps its own rows.
    if filters.count * filters.panel_bytes > cache // 2:
        chunk = evenly(filters.count, cache // _CHUNKS_IN_CACHE // filters.panel_bytes)
        tiles = evenly(all_tiles, _ROWS_A_BAND // tile.height)
    chunks = ceil_div(filters.count, chunk)

    def multiply(result: kx.Memory, pixels: Sequence[Size], panel: Scalar, turn: Scalar) -> None:
        keys = [kernel.unflatten(pixel, places) for pixel in pixels]
        sums = [[kx.Variable(0, tile.dtype, len(part)) for part in filters.parts] for _ in pixels]
        for taps, members in windows.runs(len(pixels)):
            steps = [sizes.flat_index([*taps, m], windows.extents) for m in members]
            if chunks > 1:
                fetch_ahead(filters.panels, panel + chunk, steps, turn, tiles)
            for step, member in zip(steps, members, strict=True):
                weights = filters.read(panel, step)
                channel = windows.channel(panel // filters.a_group, member)
                for key, row in zip(keys, sums, strict=True):
                    factor = windows.read(key, taps, channel)
                    for total, vector in zip(row, weights, strict=True):
                        tile.accumulate([total], [factor], vector)
        for key, row in zip(keys, sums, strict=True):
            for total, channels in zip(row, filters.channels(panel), strict=True):
                result.write([*key, channels], total.value, filters.mask())

    def task(result: kx.Memory, band: Scalar, part: Scalar) -> None:
        first_tile, first_panel = pinned(band * tiles), pinned(part * chunk)
        for t in kx.loop(kx.minimum(all_tiles - first_tile, tiles)):
            for pixels in _tile_rows((first_tile + t) * tile.height, rows, tile.height):
                for p in kx.loop(kx.minimum(filters.count - first_panel, chunk)):
                    multiply(result, pixels, first_panel + p, t)

    return kx.launch(  # type: ignore[no-any-return]
        task,
        x.ir_context.foundation.tensor_type([*places, outputs], tile.dtype),
        tasks=[ceil_div(all_tiles, tiles), chunks],
        work=cycles(rows * filters.panels.size, tile.dtype),
    )


def _padded(x: Tensor, slides: Sequence[Slide], is_channels_last: bool) -> Tensor:
    ends = [[s.before for s in slides], [s.after for s in slides]]
    pads = [n for end in ends for n in ([0, *end, 0] if is_channels_last else [0, 0, *end])]
    return x if all(n == 0 for n in pads) else pad(x, pads=pads)


def _tile_rows(first: Scalar, rows: Size, height: int) -> Iterator[list[Size]]:
    """The rows of a tile. The last one repeats a few, unless they are worth code of their own."""
    if not isinstance(rows, int):
        yield [pinned(kx.minimum(first + r, rows - 1)) for r in range(height)]
    elif rows < height:
        yield list(range(rows))
    elif -rows % height <= rows * _MOST_REPEATED_ROWS:
        start = pinned(kx.minimum(first, rows - height))
        yield [start + r for r in range(height)]
    else:
        for _ in kx.when(first + height <= rows):
            yield [kx.as_size(first + r) for r in range(height)]
        for _ in kx.when(first + height > rows):
            yield list(range(rows - rows % height, rows))


@dataclasses.dataclass(frozen=True)
class _Windows:
    """The windows of an input whose padding is in place. Channels count in steps of the tile."""

    source: Tensor
    tile: Tile
    slides: Sequence[Slide]
    groups: int
    depth: int
    is_channels_last: bool
    shuffle_groups: int

    @property
    def extents(self) -> list[int]:
        return [*(int(slide.taps) for slide in self.slides), self.depth]

    def runs(self, height: int) -> Iterator[tuple[list[Size], list[Size]]]:
        """Loops over the sum: a tap for each axis, and a few members of the group at a time."""
        for indices in grid(self.extents[:-1]):
            taps = [kx.as_size(index) for index in indices]
            for run in self._members(height):
                yield taps, [kx.as_size(member) for member in run]

    def _members(self, height: int) -> Iterator[Sequence[Any]]:
        depth, period = self.depth, self.shuffle_groups
        if depth <= _LONGEST_RUN:
            yield range(depth)
        elif 1 < period <= _LONGEST_RUN:  # From run to run, each address then moves by one.
            for i in kx.loop(depth // period):
                yield [i * period + k for k in range(period)]
            if depth % period:
                yield range(depth - depth % period, depth)
        else:
            yield from self.tile.runs(depth, height)

    def channel(self, group: Scalar, member: Size) -> Scalar:
        """Where a channel was before the shuffle."""
        channel, groups = group * self.depth + member, self.shuffle_groups
        return channel % groups * (self.groups * self.depth // groups) + channel // groups

    def read(self, place: Sequence[Size], taps: Sequence[Size], channel: Scalar) -> Scalar:
        image, *places = place
        moves = zip(self.slides, places, taps, strict=True)
        at = [place * slide.stride + tap * slide.dilation for slide, place, tap in moves]
        if self.is_channels_last:
            return self.tile.step_of(self.source, [image, *at], channel)
        return kx.memory(self.source)[image, channel, *at]


class _Filters:
    """Filters in panels, of which each group has its own.

    A vector that would overhang its group is moved back over its neighbour, as a masked store is
    slow on many processors. Only a group that is narrower than one vector needs a mask.
    """

    def __init__(self, w: Tensor, tile: Tile, groups: int) -> None:
        self._tile, self._columns = tile, int(w.shape[0]) // groups
        self._lanes = kx.machine().vector_bytes // tile.dtype.itemsize
        self.a_group = ceil_div(self._columns, tile.width)
        self.count = groups * self.a_group
        split = w.reshape(groups, self._columns, w.shape[1], -1)
        matrices = split.transpose(0, 3, 2, 1).reshape(groups, -1, self._columns)
        self._overlaps = self._columns % tile.width != 0 and self._columns >= self._lanes
        self._unmoved = tile.width
        if self._overlaps:
            self._unmoved = self._columns % tile.width // self._lanes * self._lanes
            matrices = self._overlapped(matrices)
        # The lanes of a panel that make one vector. LLVM is clumsy unless they are a power of two.
        whole = 1 << self._unmoved.bit_length() >> 1
        ends = sorted({0, *range(whole, tile.width, self._lanes), tile.width})
        self.parts = [range(*pair) for pair in itertools.pairwise(ends)]
        self.panels = packed(matrices, tile).reshape(self.count, -1, tile.width)
        self.panel_bytes = int(self.panels.size) // self.count * self.panels.dtype.itemsize

    def _start(self, column: Any) -> Any:
        return kx.minimum(column, self._columns - self._lanes) if self._overlaps else column

    def _overlapped(self, matrices: Tensor) -> Tensor:
        def element(group: Scalar, step: Scalar, column: Scalar) -> Any:
            vector, lane = column // self._lanes, column % self._lanes
            return matrices[group, step, self._start(vector * self._lanes) + lane]

        return kernel.compute([*matrices.shape[:2], self.a_group * self._tile.width], element)

    def read(self, panel: Scalar, step: Size) -> list[Scalar]:
        panels = kx.memory(self.panels)
        return [panels[panel, step, part.start + kx.lanes(len(part))] for part in self.parts]

    def channels(self, panel: Scalar) -> Iterator[Scalar]:
        """The output channels of each of the parts."""
        group, first = panel // self.a_group, panel % self.a_group * self._tile.width
        for part in self.parts:
            column = first + part.start
            column = column if part.start < self._unmoved else self._start(column)
            yield group * self._columns + column + kx.lanes(len(part))

    def mask(self) -> Scalar | None:
        return kx.first_lanes(self._columns, self._lanes) if self._columns < self._lanes else None
