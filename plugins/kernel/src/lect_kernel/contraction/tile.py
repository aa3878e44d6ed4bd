"""The microkernel: a tile of sums that stays in registers, and the choice of its shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lect import Dim, Size, Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction.dots import Dot
from lect_kernel.contraction.indexing import ceil_div, pinned

CACHE_LINE = 64
UNROLL = 4
_BROADCAST_COST = 0.2  # What loading the LHS adds to a row, in multiply-adds.
_LOAD_COST = 0.25  # Of any load, in multiply-adds.
_MAX_VECTORS = 6
_LONG_TILES = 6  # An unknown count that is a multiple of so many tiles' rows needs no short tiles.
_MAX_RECOMPUTED = 1 / 40  # Up to this share of the rows, computing some twice beats more code.


@dataclass(frozen=True)
class Tile:
    """`height` rows of `vectors` registers of sums."""

    machine: kx.Machine
    dot: Dot
    height: int
    vectors: int

    @classmethod
    def of(cls, machine: kx.Machine, dot: Dot, vectors: int) -> Tile:
        """The tallest tile of that width which leaves registers for the operands."""
        height = min(machine.vector_registers * 3 // 4 // vectors, dot.max_rows)
        return cls(machine, dot, height, vectors)

    @classmethod
    def fitting(cls, machine: kx.Machine, dot: Dot, columns: Size) -> Tile:
        """The widest of the usual tiles that wastes little on padding `columns`."""
        tiles = [cls.of(machine, dot, v) for v in range(machine.vector_registers // 8, 0, -1)]
        if not isinstance(columns, int):
            return tiles[0]
        return min(tiles, key=lambda t: ceil_div(columns, t.width) * (t.vectors + _BROADCAST_COST))

    @classmethod
    def tightest(cls, machine: kx.Machine, dot: Dot, columns: int) -> Tile:
        """Like `fitting`, but also tries wider and shorter tiles, for a few odd columns."""

        def cost(tile: Tile) -> float:
            sums = tile.height * tile.vectors
            if sums + tile.vectors >= machine.vector_registers:
                return math.inf
            step = sums + (tile.height + tile.vectors) * _LOAD_COST
            return int(ceil_div(columns, tile.width)) * step / tile.height

        usual = cls.fitting(machine, dot, columns)
        best = min((cls.of(machine, dot, v) for v in range(1, _MAX_VECTORS + 1)), key=cost)
        return best if cost(best) < 0.96 * cost(usual) else usual

    @property
    def dtype(self) -> Any:
        return self.dot.accumulator

    @property
    def lanes(self) -> int:
        """The sums in one register."""
        return self.machine.vector_bytes // self.dot.accumulator.itemsize

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def cycles(self, sums_by_steps: Size) -> Size:
        """A rough time for so many steps of single sums, at two vectors a cycle."""
        return sums_by_steps // (2 * self.lanes)

    def rows(self, first: Any, count: Size, may_be_few: bool = False) -> Iterator[list[Size]]:
        """The rows of the tile that starts at row `first` of `count`, as `for rows in ...`.

        The body is traced once for each height that is worth its code, and the shortest that covers
        the leftover rows runs. If that is too tall it repeats rows, so all of them are in range.
        An unknown `count` has short tiles only if it `may_be_few`.
        """
        heights = [self.height]
        if isinstance(count, int) and -count % self.height > count * _MAX_RECOMPUTED:
            heights = sorted({min(count, self.height), count % self.height})
        elif not isinstance(count, int) and may_be_few and not self._is_long(count):
            heights = sorted({1, *range(self.height, 0, -2)})
        for shorter, height in zip([0, *heights], heights, strict=False):
            is_needed = count - first > shorter if shorter else True
            is_enough = count - first <= height if height < heights[-1] else True
            for _ in kx.when(is_needed & is_enough):
                if isinstance(count, int):  # Moving back keeps the rows at constant offsets.
                    start = pinned(kx.minimum(first, count - height))
                    yield [start + r for r in range(height)]
                else:
                    yield [pinned(kx.minimum(first + r, count - 1)) for r in range(height)]

    def _is_long(self, count: Dim) -> bool:
        """Whether it is a multiple of so many rows that repeating a few costs little."""
        return math.gcd(*[factor for _, factor in count.terms]) >= _LONG_TILES * self.height

    def unrolled(self, steps: Size, height: int) -> Iterator[list[Scalar]]:
        """Loops over the steps of a tile of that height, in runs that are written out in the code.

        With only 16 registers a step is so short that the loop's own instructions would slow it.
        """
        is_short = self.machine.vector_registers <= 16 and height == self.height
        length = (
            next(n for n in (UNROLL, 2, 1) if steps % n == 0 and n <= self.dot.max_unroll)
            if is_short
            else 1
        )
        for run in kx.loop(steps // length):
            yield [run * length + k for k in range(length)]

    def contract(
        self,
        rows: Sequence[Any],
        steps: Size | Iterable[Sequence[Any]],
        lhs: Callable[[Any, Any], Scalar],
        rhs: Callable[[Any], Scalar],
        prefetch: Callable[[Sequence[Any]], None] | None = None,
        initial: Sequence[Any] | None = None,
    ) -> list[Scalar]:
        """For each row, the sum over the steps of `lhs(row, step)` times `rhs(step)`.

        One loader gives a word and the other a vector of `width` words. `steps` is their number,
        or a loop nest that yields runs of them. `prefetch` is called with each run. Rows and steps
        are whatever the loaders understand. Each row's sums start from its `initial`, or from 0.
        """
        runs = steps if isinstance(steps, Iterable) else self.unrolled(steps, len(rows))
        # LLVM spills around a vector whose length is no power of two, so a row is kept in parts.
        whole = 1 << self.width.bit_length() - 1
        ends = [0, *range(whole, self.width + 1, self.lanes)]
        parts = [range(*pair) for pair in itertools.pairwise(ends)]
        finish, starts = self.dot.finish, initial or [0] * len(rows)
        sums = [
            [kx.Variable(0 if finish else s, self.dtype, len(p)) for p in parts] for s in starts
        ]

        def split(x: Scalar) -> list[Scalar]:
            return [x if x.lanes in (1, len(part)) else kx.shuffle([x], part) for part in parts]

        for run in runs:
            if prefetch:
                prefetch(run)
            for step in run:
                vectors = split(rhs(step))
                for row, totals in zip(rows, sums, strict=True):
                    for a, b, total in zip(split(lhs(row, step)), vectors, totals, strict=True):
                        total.value = self.dot.add(a, b, total.value)
        values = [[total.value for total in totals] for totals in sums]
        joined = [row[0] if len(row) == 1 else kx.shuffle(row, range(self.width)) for row in values]
        return (
            [finish(row) + s for row, s in zip(joined, starts, strict=True)] if finish else joined
        )


def prefetch_share(
    panels: Tensor, panel: Sequence[Any], run: Sequence[Any], turn: Any, turns: int | Scalar
) -> None:
    """Weights come from main memory, so the tiles that run down one panel prefetch a later `panel`.

    This is the share of one run of steps, in the tile whose `turn` it is. Where the number of
    `turns` is not a constant it is a line every other step, and the hardware fills the gaps.
    """
    *_, steps, width = panels.shape
    pace, line = pinned(ceil_div(width, turns)), CACHE_LINE // panels.dtype.itemsize
    start = pinned(turn * steps) * pace + run[0] * pace
    every_other = [k * pace for k in range(0, len(run), 2)]
    for ahead in range(0, pace * len(run), line) if isinstance(pace, int) else every_other:
        kx.memory(panels).prefetch([*panel, 0, start + ahead], level=2)
