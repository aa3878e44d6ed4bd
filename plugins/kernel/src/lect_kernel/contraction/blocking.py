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
_L1_ROWS = 32  # So many rows of a block would fill the L1 cache, of which a tile takes a quarter.
_MIN_TASKS = 8
_MIN_BLOCKS_A_SPLIT = 8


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
    block_panels: int
    block_steps: Size
    splits: int = 1
    """Where the result is too small to share among threads, this many tasks share each sum."""

    @classmethod
    def by_panel(cls, tile: Tile, shape: Sequence[Size], depth: Size, group: int = 1) -> Blocking:
        """For a result of `shape` that sums `depth` products. A task streams one panel.

        A block holds whole groups of that many steps, and fills at most half the L2 cache.
        """
        *batch, rows, columns = shape
        steps = ceil_div(depth, tile.dot.depth)
        most = tile.machine.l2_bytes // 2 // (tile.width * tile.dtype.itemsize)
        tiles = even_split(ceil_div(rows, tile.height), _ROWS_A_FETCH // tile.height)
        return cls(tile, tuple(batch), rows, columns, steps, tiles, 1, _cut(steps, most, group))

    @classmethod
    def choose(
        cls, tile: Tile, shape: Sequence[Size], depth: Size, *, copies_rhs: bool = False
    ) -> Blocking:
        """`by_panel` for a packed RHS, if a task's operands about fit the L2 cache.

        Otherwise a block of several panels stays in L2, and the rows of one tile stay in L1 while
        it runs down each of them.
        """
        base = cls.by_panel(tile, shape, depth, UNROLL)
        machine, word, steps = tile.machine, tile.dtype.itemsize, base.steps
        # Rows that are not known may be few, and then the RHS is best streamed in one piece.
        rows = min(base.rows, _ROWS_A_FETCH) if isinstance(base.rows, int) else 0
        footprint = (rows + tile.width) * steps * word
        if not copies_rhs and sizes.nonnegative(machine.l2_bytes * 5 // 4 - footprint):
            return base
        longest = machine.l1_bytes // _L1_ROWS // word
        block_steps = _cut(steps, longest, UNROLL)
        panel_bytes = (block_steps if isinstance(block_steps, int) else longest) * tile.width * word
        panels = even_split(base.panels, machine.l2_bytes // 2 // max(panel_bytes, 1))
        all_tiles = ceil_div(base.rows, tile.height)
        tiles = (
            even_split(all_tiles, _ROWS_A_COPY // tile.height) if copies_rhs else base.block_tiles
        )
        return replace(
            base, block_tiles=tiles, block_panels=panels, block_steps=block_steps
        )._shared()

    def _shared(self) -> Blocking:
        """With enough tasks for a few threads: by splitting a long sum, or else smaller tasks."""
        shared, blocks = self, self.step_blocks

        def missing() -> int:
            return int(ceil_div(_MIN_TASKS, max(kx.typical(sizes.product(shared.tasks)), 1)))

        if isinstance(blocks, int):
            shared = replace(shared, splits=max(min(missing(), blocks // _MIN_BLOCKS_A_SPLIT), 1))
        fewest = min(self.block_tiles, 2 * _ROWS_A_FETCH // self.tile.height)
        tiles = max(ceil_div(self.block_tiles, missing()), fewest)
        shared = replace(
            shared, block_tiles=even_split(ceil_div(self.rows, self.tile.height), tiles)
        )
        panels = ceil_div(self.block_panels, missing())
        return replace(shared, block_panels=even_split(self.panels, panels))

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
