"""GEMM: the loops of a blocking around a tile, with a pluggable loader for the RHS."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction.blocking import Blocking
from lect_kernel.contraction.indexing import batch_indices, ceil_div, grid, tail_mask
from lect_kernel.contraction.tile import CACHE_LINE

_MEMORY_BOUND_ROWS = 8  # With fewer, the time goes into reading the RHS all the same.


@dataclass(frozen=True)
class CacheBlock:
    """The `panels` from `first_panel` by the `steps` from `first_step`, of the RHS at `batch`.

    It is the block of that `number` along the summed axis, and so many `tiles` will read it.
    """

    batch: Sequence[Scalar]
    first_panel: Scalar
    panels: Size
    number: Scalar
    first_step: Scalar
    steps: Size
    tiles: Scalar


LhsLoader: TypeAlias = Callable[[Size, Any], Scalar]
Microkernel: TypeAlias = Callable[[Scalar, Scalar, Sequence[Size], LhsLoader], Sequence[Scalar]]
"""From `(tile, panel, rows, lhs)` to the sums of those rows over a block, as `Tile.contract` gives
them. Tiles, panels and steps count from the start of the block."""
RhsLoader: TypeAlias = Callable[[CacheBlock], Microkernel]
"""Called once for each block, which it may copy or decode into scratch memory."""


def gemm(blocking: Blocking, lhs: Tensor, rhs: RhsLoader) -> Tensor:
    """The product, in the accumulator's type. Elementwise ops on it fuse into its epilogue.

    The batch axes of `lhs` broadcast to those of the blocking.
    """
    tile, splits = blocking.tile, blocking.splits
    words, shape = tile.dot.lhs_operand(lhs), [*blocking.batch, blocking.rows, blocking.columns]
    rows = sizes.maximum(blocking.rows, _MEMORY_BOUND_ROWS)
    partial: Tensor = kx.launch(
        lambda result, *indices: _Task(blocking, words, result, indices).emit(rhs),
        lhs.ir_context.foundation.tensor_type(
            shape if splits == 1 else [splits, *shape], tile.dtype
        ),
        tasks=blocking.tasks,
        work=tile.cycles(sizes.product([*blocking.batch, rows, blocking.steps, blocking.columns])),
    )
    if splits == 1:
        return partial
    return kernel.compute(shape, lambda *i: kernel.sum(splits, lambda s: partial[s, *i]))


class _Task:
    def __init__(
        self, blocking: Blocking, lhs: Tensor, result: kx.Memory, indices: Sequence[Scalar]
    ) -> None:
        self.blocking, self.tile, self.lhs, self.result = blocking, blocking.tile, lhs, result
        self.split, *self.batch, row_block, panel_block = indices
        self.lhs_batch = batch_indices(lhs, self.batch)
        self.first_tile = row_block * blocking.block_tiles
        self.first_panel = panel_block * blocking.block_panels
        all_tiles = ceil_div(blocking.rows, self.tile.height)
        self.tiles = _length(self.first_tile, all_tiles, blocking.block_tiles)
        self.panels = _length(self.first_panel, blocking.panels, blocking.block_panels)

    def emit(self, rhs: RhsLoader) -> None:
        blocking, tile = self.blocking, self.tile
        start, end = ((self.split + k) * blocking.step_blocks // blocking.splits for k in (0, 1))
        # From one block to the next, each tile keeps its sums in a slot of its own.
        is_blocked = blocking.step_blocks != 1
        slots = [blocking.block_tiles, blocking.block_panels] if is_blocked else [1, 1]
        sums, lane = kx.scratch([*slots, tile.height, tile.width], tile.dtype), kx.lanes(tile.width)
        for b in kx.loop(end - start):
            block = self._block(start + b)
            microkernel, lhs = rhs(block), self._lhs_loader(block)
            for t, p in grid([self.tiles, self.panels]):
                first, slot = (self.first_tile + t) * tile.height, (t, p) if is_blocked else (0, 0)
                if is_blocked and blocking.block_panels != 1:
                    self._prefetch_lhs(block, first + tile.height, p)
                repeated = kx.Variable(0)  # How many rows before `first` the tile has too.
                for rows in tile.rows(first, blocking.rows, may_be_few=True):
                    repeated.value = first - rows[0]
                    totals = microkernel(t, p, rows, lhs)
                    for _ in kx.when(b > 0):
                        for r, total in enumerate(totals):
                            sums[*slot, r, lane] += total
                    for _ in kx.when(b <= 0):
                        for r, total in enumerate(totals):
                            sums[*slot, r, lane] = total
                for _ in kx.when(start + b + 1 >= end):
                    # A loop over the rows, so that the epilogue is compiled once.
                    for row in kx.loop(kx.minimum(blocking.rows - first, tile.height)):
                        self._write(first + row, p, sums[*slot, repeated.value + row, lane])

    def _block(self, number: Scalar) -> CacheBlock:
        first = number * self.blocking.block_steps
        steps = _length(first, self.blocking.steps, self.blocking.block_steps)
        tiles = kernel.scalar(self.tiles)
        return CacheBlock(self.batch, self.first_panel, self.panels, number, first, steps, tiles)

    def _lhs_loader(self, block: CacheBlock) -> LhsLoader:
        word = self.tile.dot.lhs_word
        return lambda row, step: word(self.lhs, [*self.lhs_batch, row], block.first_step + step)

    def _prefetch_lhs(self, block: CacheBlock, first: Scalar, turn: Scalar) -> None:
        """A block's part of a row is too short a stream for the hardware, so the panels take turns
        to prefetch the rows of the next tile."""
        tile, line = self.tile, CACHE_LINE // self.tile.dtype.itemsize
        share = ceil_div(self.blocking.block_steps, line * self.blocking.block_panels)
        for k in kx.loop(share):
            column = (block.first_step + (turn * share + k) * line) * tile.dot.depth
            for r in range(tile.height):
                kx.memory(self.lhs).prefetch([*self.lhs_batch, first + r, column], level=2)

    def _write(self, row: Scalar, panel: Scalar, sums: Scalar) -> None:
        width = self.tile.width
        column = (self.first_panel + panel) * width
        mask = tail_mask(column, self.blocking.columns, width)
        at = self.batch if self.blocking.splits == 1 else [self.split, *self.batch]
        self.result.write([*at, row, column + kx.lanes(width)], sums, mask)


def _length(first: Scalar, count: Size, most: Size) -> Size:
    """How many of `count` items are in the block that starts at `first` and holds up to `most`."""
    if count == most or (isinstance(most, int) and count % most == 0):
        return most
    # With the common factor outside, a loop over the block is seen to unroll evenly.
    unit = math.gcd(count, most) if isinstance(count, int) and isinstance(most, int) else 1
    return kx.as_size(kx.minimum(count // unit - first // unit, most // unit)) * unit
