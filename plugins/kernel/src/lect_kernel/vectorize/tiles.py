"""Square tiles of a tensor whose memory runs along a scan's steps, for vectors across its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

import lect_kernel as kernel
from lect import Size, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.compiler.schedule.stage_loops import RowBuffer
from lect_kernel.compiler.storage import Stored

_STEPS_AHEAD = 64  # A tile has more rows than the processor follows by itself.


class Tile:
    """`side` rows by `side` steps of `memory`, where an element lies at `offset(row, step)`.

    Moving a row's steps as one vector and transposing costs a fraction of a gather.
    """

    def __init__(
        self, memory: Stored, side: int, offset: Callable[[Size, Size], Size], is_reverse: bool
    ) -> None:
        self._ahead = -_STEPS_AHEAD if is_reverse else _STEPS_AHEAD
        self.memory, self._side, self._offset = memory, side, offset
        self._flat = memory.flattened()
        self._by_row, self._by_step = (
            Stored.scratch([side, side], memory.element.carrier) for _ in range(2)
        )
        self._lane = kx.as_size(kx.lanes(side))

    def column(self, step: Size, rank: int) -> RowBuffer:
        """One step of all the rows, as a tensor of that rank whose indices are ignored."""
        return RowBuffer(self._by_step, tuple(range(rank)), (step, self._lane))

    def load(self, rows: Size, first: Size, steps: Size, is_safe: bool) -> None:
        """Spare rows repeat the last. Unless it `is_safe`, a read may lie outside the tensor."""
        for mask in self._masks(steps):
            for row in map(kx.as_size, kx.loop(self._side)):
                own = sizes.minimum(row, rows - 1)
                offset = self._offset(own, first + self._lane)
                wanted = mask if is_safe else _is_below(offset, self._flat.shape[0])
                self._by_row.write([row, self._lane], self._flat.read([offset], wanted))
                self._prefetch(own, first)
        self._transpose(self._by_row, self._by_step)

    def store(self, rows: Size, first: Size, steps: Size) -> None:
        self._transpose(self._by_step, self._by_row)
        for mask in self._masks(steps):
            for row in map(kx.as_size, kx.loop(rows)):
                value = self._by_row.read([row, self._lane])
                self._flat.write([self._offset(row, first + self._lane)], value, mask)
                self._prefetch(row, first)

    def _prefetch(self, row: Size, step: Size) -> None:
        self._flat.prefetch([self._offset(row, step + self._ahead)], level=2)

    def _masks(self, steps: Size) -> Iterator[Scalar | None]:
        """Two branches, as a masked access is slow without AVX-512."""
        is_whole = kernel.scalar(steps) >= self._side
        for _ in kx.when(is_whole):
            yield None
        for _ in kx.when(~is_whole):
            yield kx.first_lanes(steps, self._side)

    def _transpose(self, source: Stored, destination: Stored) -> None:
        """Each round interleaves row k with row k + half, and log2(side) of them transpose."""
        side, half = self._side, self._side // 2
        picks = [lane + other for lane in range(side) for other in (0, side)]
        rows = [source.read([row, self._lane]) for row in range(side)]
        for _ in range(side.bit_length() - 1):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [
                kx.shuffle(pair, part) for pair in pairs for part in (picks[:side], picks[side:])
            ]
        for row, vector in enumerate(rows):
            destination.write([row, self._lane], vector)


def _is_below(offset: Size, size: Size) -> Scalar:
    """Unsigned, which also refuses an offset that is negative."""
    first, second = (kernel.scalar(n, np.int64).view(np.uint64) for n in (offset, size))
    return first < second
