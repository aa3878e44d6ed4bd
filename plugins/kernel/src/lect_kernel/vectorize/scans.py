"""Scans: a task takes a band of rows through all the steps, with their state in the nearest cache.

h[t, c]                     a vector spans neighbouring rows c
h[c, t]                     the same, through tiles that are transposed in registers
h[t, d, n], summed over n   a vector spans n, within one row d
h[t]                        scalars, in registers
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import lect_kernel as kernel
from lect import Operation, Size, Value, sizes
from lect_kernel import experimental as kx
from lect_kernel.compiler.schedule.scan_loops import STEP, ScanLoops, Transfer
from lect_kernel.compiler.schedule.stage import Stage
from lect_kernel.contraction.indexing import ceil_div
from lect_kernel.language import indices
from lect_kernel.vectorize.tiles import Tile
from lect_kernel.vectorize.vector_loops import VectorLoops, along, cost_of, lanes_for

_BAND_ELEMENTS = 256  # Of state, in a task whose vectors span rows.
_MOST_JOINED = 8  # Such tasks run as one where a thread has them all, which streams twice as fast.
_ROWS_TOGETHER = 16  # Rows that have vectors of their own share a cache line of each operand.
_SCALAR_ROWS = 4  # As many chains of dependent instructions as fill a core.
_FEWEST_LANES = 4
_STREAMING_BYTES = 32  # A wider vector straddles cache lines in most of the arrays of NumPy.


@dataclass(frozen=True)
class _Band:
    """`count` rows from `start` on, along the last loop over rows. The others are at `outer`."""

    outer: Sequence[Size]
    start: Size
    count: Size
    slots: int


class ScanTask(ScanLoops):
    """A vector spans `_lanes` rows. If that is 1, it may still run within a row."""

    def __init__(
        self, stages: Sequence[Stage], memories: Mapping[Value, Any], machine: kx.Machine
    ) -> None:
        super().__init__(stages, memories)
        self._machine = machine
        *self._outer, self._length = self.nest.extents or [1]
        rows = [sizes.product(stage.shape_within_row) for stage in self.each_step]
        self._row = max(1, *map(kx.typical, rows))
        widest = max(r.type.element_type.carrier.dtype.itemsize for s in stages for r in s.results)
        self._tiled: list[Transfer] = []
        if set(rows) == {1} and kx.typical(self._length) >= _FEWEST_LANES:
            self._tiled = [t for t in self.transfers if self._runs_along_steps(t)]
        self._work = sum(kx.typical(cost_of(stage.block)) for stage in self.each_step)
        vector_bytes = _STREAMING_BYTES if self._is_streaming() else 2 * machine.vector_bytes
        most = machine.vector_bytes // 4 if self._tiled else vector_bytes // widest
        self._lanes = lanes_for(self._length, min(64, most))
        if not self._prefers_lanes_across_rows():
            self._lanes, self._tiled = 1, []
        self.gain = max(1, min(machine.vector_bytes // 8, max(self._lanes, self._row) // 2))
        """Roughly how many times as fast as scalars it is."""

    def _is_streaming(self) -> bool:
        """Whether long rows come from beyond the core's caches, for hardly any arithmetic."""
        moved = sum(transfer.memory.element.dtype.itemsize for transfer in self.transfers)
        footprint = kx.typical(self.steps * sizes.product(self.nest.extents)) * moved
        is_long = kx.typical(self._length) >= _BAND_ELEMENTS
        return is_long and footprint > self._machine.l2_bytes and self._work <= moved

    def _runs_along_steps(self, transfer: Transfer) -> bool:
        stride, rest = sizes.split(transfer.offset, STEP) or (0, 0)
        is_direct = sizes.indices(rest).issubset(self.nest.indices)
        return stride in (1, -1) and is_direct and self._is_scattered(transfer)

    def _is_scattered(self, transfer: Transfer) -> bool:
        return self.nest.stride(transfer.offset) not in (-1, 0, 1)

    def _prefers_lanes_across_rows(self) -> bool:
        """Compares rough cycles an element."""
        if not self.nest.loops or self.nest.loops[-1] in self.ragged:
            return False
        work, filled = self._work, max(1, min(self._lanes, kx.typical(self._length)))
        gathers = sum(self._is_scattered(t) for t in self.transfers if t not in self._tiled)
        across = (work + 4 * len(self._tiled)) / filled + 4 * gathers
        return across < work / min(self._row, self._machine.vector_bytes // 4)

    def _width(self) -> int:
        """How many rows a task has."""
        if self._tiled:
            return self._lanes
        if self._is_scalar:
            return max(n for n in range(1, _SCALAR_ROWS + 1) if self._length % n == 0)
        if self._lanes == 1:
            most = _ROWS_TOGETHER
        else:
            most = max(1, _BAND_ELEMENTS // self._row // self._lanes) * self._lanes
        if not isinstance(self._length, int):
            return most
        even = ceil_div(self._length, max(1, ceil_div(self._length, most)))
        return max(1, ceil_div(even, self._lanes)) * self._lanes

    @property
    def _is_scalar(self) -> bool:
        return self._lanes == self._row == 1

    def emit(self) -> Size:
        """Emits one task, and gives the number of them."""
        width = self._width()
        grid = [*self._outer, ceil_div(self._length, width)]
        if (tasks := sizes.product(grid)) == 0:
            return 0
        # A free number of rows, such as a batch, often turns out to be 1.
        is_free = self._lanes > 1 and not isinstance(self._length, int)
        is_narrow = kernel.scalar(is_free and kernel.scalar(self._length) < _FEWEST_LANES)
        for band in self._band(sizes.symbol(indices.TASK, tasks), grid, width):
            for _ in kx.when(~is_narrow):
                self._emit_band(band)
            for _ in kx.when(is_narrow):
                self._lanes, self._tiled = 1, []
                for row in map(kx.as_size, kx.loop(band.count)):
                    self._emit_band(_Band(band.outer, band.start + row, count=1, slots=1))
        return tasks

    def _band(self, task: Size, grid: Sequence[Size], width: int) -> Iterator[_Band]:
        """Around what a task does, which is nothing if an earlier one has joined it."""
        *outer, part = kernel.unflatten(task, grid)
        start, left = part * width, self._length - part * width
        if self._lanes == 1 or self._tiled or grid[-1] == 1:
            count = width if self._length % width == 0 else sizes.minimum(width, left)
            yield _Band(outer, start, count, width)
            return
        first, end = map(sizes.symbol, indices.TASK_RANGE)
        position = part % _MOST_JOINED
        for _ in kx.when((kernel.scalar(task) == first) | (kernel.scalar(position) == 0)):
            count = sizes.minimum(sizes.minimum(_MOST_JOINED - position, end - task) * width, left)
            yield _Band(outer, start, count, _MOST_JOINED * width)

    def _emit_band(self, band: _Band) -> None:
        self.allocate(band.slots, is_slot_last=self._lanes > 1)
        for _ in self.if_any_step():
            self._run(self.first, band)
        if self._tiled:
            self._emit_steps_by_tiles(band)
        else:
            for position in map(kx.as_size, kx.loop(self.steps)):
                self._run(self.each_step, band, self.in_order(position, self.steps))
        self._run(self.last, band)

    def _emit_steps_by_tiles(self, band: _Band) -> None:
        side = self._lanes
        tiles = {
            t.site: Tile(t.memory, side, partial(self._offset, t, band), self.is_reverse)
            for t in self._tiled
        }
        reads = {site: tile for site, tile in tiles.items() if isinstance(site, Operation)}
        writes = {site: tile for site, tile in tiles.items() if isinstance(site, Value)}
        blocks, formulas = ceil_div(self.steps, side), [s.block for s in self.each_step]
        for block in map(kx.as_size, kx.loop(blocks)):
            first = self.in_order(block, blocks) * side
            taken = side if self.steps % side == 0 else sizes.minimum(side, self.steps - first)
            for read, tile in reads.items():
                # A read in a reduction is proved in range only where that has a term.
                is_safe = len(read.operands) == 1 and read.parent in formulas
                tile.load(band.count, first, taken, is_safe)
            for position in map(kx.as_size, kx.loop(taken)):
                k = self.in_order(position, taken)
                fetched = {read: tile.column(k, 0).read([]) for read, tile in reads.items()}
                results = {v: tile.column(k, len(tile.memory.shape)) for v, tile in writes.items()}
                self._run(self.each_step, band, first + k, fetched, results)
            for tile in writes.values():
                tile.store(band.count, first, taken)

    def _run(
        self,
        stages: Sequence[Stage],
        band: _Band,
        step: Size = 0,
        fetched: Mapping[Operation, kernel.Scalar] | None = None,
        results: Mapping[Value, Any] | None = None,
    ) -> None:
        """Takes each row of the band through some stages."""
        for slot, mask in self._slots(band) if stages else ():
            for stage in stages:
                memories, row = self.bind(stage, step, self._at(band, slot), slot, results)
                loops = VectorLoops(stage, memories, self._machine)
                loops.fetched = fetched or {}
                if self._lanes == 1:
                    loops.emit_row(row)
                else:
                    loops.emit_rows(row, mask)

    def _slots(self, band: _Band) -> Iterable[tuple[Size, kernel.Scalar | None]]:
        if self._is_scalar:  # Unrolled, so that the state stays in registers.
            return [(slot, None) for slot in range(band.slots)]
        return along(band.count, self._lanes, is_whole=self._length % self._lanes == 0)

    def _offset(self, transfer: Transfer, band: _Band, slot: Size, step: Size) -> Size:
        known = self.nest.at(self._at(band, slot)) | {STEP: step}
        return sizes.substitute(transfer.offset, known)

    def _at(self, band: _Band, slot: Size) -> list[Size]:
        return [*band.outer, band.start + slot][: len(self.nest.loops)]
