"""Direct convolution: an implicit GEMM, whose LHS is never built.

A row of it is one window, whose elements lie at the window's start plus offsets that all windows
share. A task takes a band of rows and a chunk of the filters that stays in the cache. Each tile of
the band runs down all the chunk's panels, so that results are written nearly in order.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import (
    Dot,
    Tile,
    ceil_div,
    even_split,
    grid,
    pack_panels,
    pinned,
    prefetch_share,
)
from lect_nn_ops.ops.padding import pad
from lect_nn_ops.ops.windows import WindowDimension

_CHUNKS_IN_CACHE = 8
_ROWS_A_BAND = 256  # Enough to pay for fetching a chunk.
_MAX_UNROLL = 8  # Steps that are written out in the code.


def convolve(
    machine: kx.Machine,
    x: Tensor,
    w: Tensor,
    dims: Sequence[WindowDimension],
    groups: int,
    is_channels_last: bool,
    shuffle_groups: int,
) -> Tensor:
    dot = Dot.for_floats(machine, x.element_type.carrier.dtype)
    if w.shape[1] % dot.depth or shuffle_groups > 1 or not is_channels_last:
        dot = Dot.fma(dot.accumulator)  # The values of a word must be neighbours in memory.
    tile = Tile.tightest(machine, dot, int(w.shape[0]) // groups)
    source = dot.lhs_operand(padded(x, dims, is_channels_last))
    return convolve_padded(tile, source, w, dims, groups, is_channels_last, shuffle_groups)


def convolve_padded(
    tile: Tile,
    x: Tensor,
    w: Tensor,
    dims: Sequence[WindowDimension],
    groups: int,
    is_channels_last: bool = True,
    shuffle_groups: int = 1,
) -> Tensor:
    """For an input that has its padding, as the tile's LHS. A group is whole words of channels."""
    (outputs, depth), machine, dot = map(int, w.shape[:2]), tile.machine, tile.dot
    source = kx.materialize(x)
    steps = depth // dot.depth
    windows = _Windows(source, tile, dims, groups, steps, is_channels_last, shuffle_groups)
    filters = _Filters(w, tile, groups)
    places = [x.shape[0], *(dim.output_size() for dim in dims)]
    rows = sizes.product(places)
    all_tiles, cache = ceil_div(rows, tile.height), machine.l2_bytes
    chunk, tiles = filters.count, 1
    # Filters that fit are not split: from layer to layer, each thread then keeps its own rows.
    if filters.count * filters.panel_bytes > cache // 2:
        chunk = even_split(filters.count, cache // _CHUNKS_IN_CACHE // filters.panel_bytes)
        tiles = even_split(all_tiles, _ROWS_A_BAND // tile.height)
    chunks = ceil_div(filters.count, chunk)

    def multiply(result: kx.Memory, pixels: Sequence[Size], panel: Scalar, turn: Scalar) -> None:
        keys = [kernel.unflatten(pixel, places) for pixel in pixels]

        def lhs(key: Sequence[Size], step: _Term) -> Scalar:
            return windows.read(
                key, step.taps, windows.channel(panel // filters.per_group, step.member)
            )

        def rhs(step: _Term) -> Scalar:
            return kx.memory(filters.panels)[panel, step.number, kx.lanes(tile.width)]

        def prefetch(run: Sequence[_Term]) -> None:
            prefetch_share(filters.panels, [panel + chunk], [s.number for s in run], turn, tiles)

        runs = windows.runs(len(keys))
        sums = tile.contract(keys, runs, lhs, rhs, prefetch if chunks > 1 else None)
        for key, total in zip(keys, sums, strict=True):
            for part, channels in zip(filters.parts, filters.channels(panel), strict=True):
                result.write([*key, channels], kx.shuffle([total], part), filters.mask())

    def task(result: kx.Memory, band: Scalar, part: Scalar) -> None:
        first_tile, first_panel = pinned(band * tiles), pinned(part * chunk)
        for t in kx.loop(kx.minimum(all_tiles - first_tile, tiles)):
            for pixels in tile.rows((first_tile + t) * tile.height, rows):
                for p in kx.loop(kx.minimum(filters.count - first_panel, chunk)):
                    multiply(result, pixels, first_panel + p, t)

    return kx.launch(
        task,
        x.ir_context.foundation.tensor_type([*places, outputs], tile.dtype),
        tasks=[ceil_div(all_tiles, tiles), chunks],
        work=tile.cycles(rows * filters.panels.size),
    )


def padded(
    x: Tensor, dims: Sequence[WindowDimension], is_channels_last: bool, value: Tensor | None = None
) -> Tensor:
    ends = [[s.pad_before for s in dims], [s.pad_after for s in dims]]
    pads = [n for end in ends for n in ([0, *end, 0] if is_channels_last else [0, 0, *end])]
    return x if all(n == 0 for n in pads) else pad(x, value, pads=pads)


class _Term(NamedTuple):
    """A term of the sum: a tap for each axis and a member of the group, and its row in a panel."""

    taps: Sequence[Size]
    member: Size
    number: Size


@dataclasses.dataclass(frozen=True)
class _Windows:
    """The windows of an input whose padding is in place. Channels count in steps of the tile."""

    source: Tensor
    tile: Tile
    dims: Sequence[WindowDimension]
    groups: int
    depth: int
    is_channels_last: bool
    shuffle_groups: int

    @property
    def extents(self) -> list[int]:
        return [*(int(dim.taps) for dim in self.dims), self.depth]

    def runs(self, height: int) -> Iterator[list[_Term]]:
        """Loops over the sum: a tap for each axis, and a few members of the group at a time."""
        for indices in grid(self.extents[:-1]):
            taps = [kx.as_size(index) for index in indices]
            for run in self._members(height):
                members = map(kx.as_size, run)
                yield [_Term(taps, m, sizes.flat_index([*taps, m], self.extents)) for m in members]

    def _members(self, height: int) -> Iterator[Sequence[Any]]:
        depth, period = self.depth, self.shuffle_groups
        if depth <= _MAX_UNROLL:
            yield range(depth)
        elif 1 < period <= _MAX_UNROLL:  # From run to run, each address then moves by one.
            for i in kx.loop(depth // period):
                yield [i * period + k for k in range(period)]
            if depth % period:
                yield range(depth - depth % period, depth)
        else:
            yield from self.tile.unrolled(depth, height)

    def channel(self, group: Scalar, member: Size) -> Scalar:
        """Where a channel was before the shuffle."""
        channel, groups = group * self.depth + member, self.shuffle_groups
        return channel % groups * (self.groups * self.depth // groups) + channel // groups

    def read(self, place: Sequence[Size], taps: Sequence[Size], channel: Scalar) -> Scalar:
        image, *places = place
        moves = zip(self.dims, places, taps, strict=True)
        at = [place * dim.stride + tap * dim.dilation for dim, place, tap in moves]
        if self.is_channels_last:
            return self.tile.dot.lhs_word(self.source, [image, *at], channel)
        return kx.memory(self.source)[image, channel, *at]


class _Filters:
    """Filters in panels, of which each group has its own.

    A vector that would overhang its group is moved back over its neighbour, as a masked store is
    slow on many processors. Only a group that is narrower than one vector needs a mask.
    """

    def __init__(self, w: Tensor, tile: Tile, groups: int) -> None:
        self._tile, self._columns = tile, int(w.shape[0]) // groups
        self._lanes = tile.lanes
        self.per_group = ceil_div(self._columns, tile.width)
        self.count = groups * self.per_group
        split = w.reshape(groups, self._columns, w.shape[1], -1)
        matrices = split.transpose(0, 3, 2, 1).reshape(groups, -1, self._columns)
        self._overlaps = self._columns % tile.width != 0 and self._columns >= self._lanes
        self._unmoved = tile.width
        if self._overlaps:
            self._unmoved = self._columns % tile.width // self._lanes * self._lanes
            matrices = self._overlapped(matrices)
        # The lanes of a panel that one write takes. LLVM is clumsy unless they are a power of two.
        whole = 1 << self._unmoved.bit_length() >> 1
        ends = sorted({0, *range(whole, tile.width, self._lanes), tile.width})
        self.parts = [range(*pair) for pair in itertools.pairwise(ends)]
        self.panels = pack_panels(tile, matrices).reshape(self.count, -1, tile.width)
        self.panel_bytes = int(self.panels.size) // self.count * self.panels.dtype.itemsize

    def _start(self, column: Any) -> Any:
        return kx.minimum(column, self._columns - self._lanes) if self._overlaps else column

    def _overlapped(self, matrices: Tensor) -> Tensor:
        def element(group: Scalar, step: Scalar, column: Scalar) -> Any:
            vector, lane = column // self._lanes, column % self._lanes
            return matrices[group, step, self._start(vector * self._lanes) + lane]

        return kernel.compute([*matrices.shape[:2], self.per_group * self._tile.width], element)

    def channels(self, panel: Scalar) -> Iterator[Scalar]:
        """The output channels of each of the parts."""
        group, first = panel // self.per_group, panel % self.per_group * self._tile.width
        for part in self.parts:
            column = first + part.start
            column = column if part.start < self._unmoved else self._start(column)
            yield group * self._columns + column + kx.lanes(len(part))

    def mask(self) -> Scalar | None:
        return kx.first_lanes(self._columns, self._lanes) if self._columns < self._lanes else None
