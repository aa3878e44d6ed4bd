"""Cache blocking: how a GEMM is cut into tasks, and each task into blocks of the summed axis.

A panel is the columns of one tile. A task owns some tiles of rows by some panels of the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lect import Size, sizes
from lect_kernel import experimental as kx
from lect_kernel.contraction.indexing import ceil_div, even_split
from lect_kernel.contraction.tile import UNROLL, Tile

_ROWS_A_FETCH = 144  # Enough to pay for fetching a packed panel.
_ROWS_A_COPY = 2048  # Enough to pay for gathering a block from rows that lie far apart.
_MANY_ROWS = 48  # With fewer, the time goes into streaming the RHS.
_L1_ROWS = 32  # So many rows of a block would fill the L1 cache, of which a tile takes a quarter.
_MIN_TASKS = 8
_MIN_BLOCKS_A_SPLIT = 4


@dataclass(frozen=True)
class Blocking:
    """For `[*batch, rows, steps]` by `[*batch, steps, columns]`, in the words of the tile's `Dot`.

    It depends on the machine and the shapes alone, so the threads never change the order of a sum.
    """

    tile: Tile
    batch: tuple[Size, ...]
    rows: Size
    columns: Size
    steps: Size
    block_tiles: int
    block_panels: Size
    block_steps: Size
    splits: int = 1
    """Where the result is too small to share among threads, this many tasks share each sum."""

    @classmethod
    def by_panel(cls, tile: Tile, shape: Sequence[Size], depth: Size, group: int = 1) -> Blocking:
        """For a result of `shape` that sums `depth` products. A task streams one panel.

        A block holds whole groups of that many steps, and with the one that is prefetched behind it
        fills at most three quarters of the L2 cache.
        """
        *batch, rows, columns = shape
        steps = ceil_div(depth, tile.dot.depth)
        most = tile.machine.l2_bytes * 3 // 8 // (tile.width * tile.dtype.itemsize)
        one_tile = cls(tile, tuple(batch), rows, columns, steps, 1, 1, _cut(steps, most, group))
        return one_tile._with_rows(_ROWS_A_FETCH)

    @classmethod
    def choose(
        cls, tile: Tile, shape: Sequence[Size], depth: Size, *, copies_rhs: bool = False
    ) -> Blocking:
        """`by_panel` for a packed RHS whose panels fit the cache, or whose rows may be few.

        Otherwise a block of several panels stays in L2, and the rows of one tile stay in L1 while
        it runs down each of them.
        """
        base = cls.by_panel(tile, shape, depth, UNROLL)
        machine, word, steps = tile.machine, tile.dtype.itemsize, base.steps
        is_long = isinstance(steps, int) and base.step_blocks > 1
        if not copies_rhs and not (is_long and sizes.nonnegative(base.rows - _MANY_ROWS)):
            return base
        longest = machine.l1_bytes // _L1_ROWS // word
        block_steps = _cut(steps, longest, UNROLL)
        panel_bytes = (block_steps if isinstance(block_steps, int) else longest) * tile.width * word
        panels = even_split(base.panels, machine.l2_bytes // 2 // max(panel_bytes, 1))
        blocked = replace(base, block_panels=panels, block_steps=block_steps)
        return (blocked._with_rows(_ROWS_A_COPY) if copies_rhs else blocked)._for_threads()

    def _with_rows(self, most: int) -> Blocking:
        height = self.tile.height
        return replace(self, block_tiles=even_split(ceil_div(self.rows, height), most // height))

    def _for_threads(self) -> Blocking:
        """With enough tasks, if it can: by splitting a long sum, then the rows, then the panels."""
        if not isinstance(self.panels, int):
            panels = sizes.minimum(sizes.maximum(self.panels // _MIN_TASKS, 1), self.block_panels)
            return replace(self, block_panels=panels)
        cut, blocks = self, self.step_blocks

        def shortfall() -> int:
            return int(ceil_div(_MIN_TASKS, max(kx.typical(sizes.product(cut.tasks)), 1)))

        if isinstance(blocks, int):
            cut = replace(cut, splits=max(min(shortfall(), blocks // _MIN_BLOCKS_A_SPLIT), 1))
        rows = self.block_tiles * self.tile.height
        cut = cut._with_rows(max(rows // shortfall(), min(rows, 2 * _ROWS_A_FETCH)))
        panels = even_split(self.panels, ceil_div(self.block_panels, shortfall()))
        return replace(cut, block_panels=panels)

    @property
    def panels(self) -> Any:
        return ceil_div(self.columns, self.tile.width)

    @property
    def step_blocks(self) -> Any:
        """The number of blocks along the summed axis. An empty sum has one."""
        if self.block_steps == self.steps:
            return 1
        return sizes.maximum(ceil_div(self.steps, sizes.maximum(self.block_steps, 1)), 1)

    @property
    def tasks(self) -> list[Size]:
        row_blocks = ceil_div(self.rows, self.block_tiles * self.tile.height)
        return [self.splits, *self.batch, row_blocks, ceil_div(self.panels, self.block_panels)]


def _cut(steps: Size, most: int, multiple: int) -> Size:
    """The length of the fewest equal blocks of about `most` steps, as a `multiple` if several."""
    return sizes.minimum(even_split(ceil_div(steps, multiple), most // multiple) * multiple, steps)
