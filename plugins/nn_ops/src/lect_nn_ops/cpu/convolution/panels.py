"""What direct and Winograd convolution share: tiles that run down panels of packed filters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lect import Size, Tensor
from lect_kernel import experimental as kx
from lect_nn_ops.cpu.tiles import Tile, ceil_div

_LINE_BYTES = 64
_WIDEST = 6
_LOAD_COST = 0.25  # Of a step's load, in multiply-adds.


def pinned(index: Any) -> Size:
    """An index that is computed here, once, and not again in each address that has it."""
    size = kx.as_size(index)
    return size if isinstance(size, int) else kx.as_size(kx.Variable(index).value)


def evenly(count: Size, most: int) -> int:
    """The size of the fewest equal parts of `count` that hold at most `most`, or else one."""
    most = max(most, 1)
    return int(ceil_div(count, ceil_div(count, most))) if isinstance(count, int) and count else most


def snug_tile(columns: int, dtype: np.dtype[Any]) -> Tile:
    """Groups have few columns, often an odd number of vectors, so more shapes are worth a look."""
    usual, machine = Tile.fitting(columns, dtype), kx.machine()
    tiles = [usual, *(Tile.of(vectors, dtype, usual.group) for vectors in range(1, _WIDEST + 1))]

    def cost(tile: Tile) -> float:
        vectors = tile.width * dtype.itemsize // machine.vector_bytes
        sums = tile.height * vectors
        if sums + vectors >= machine.vector_registers:
            return np.inf
        step = sums + (tile.height + vectors) * _LOAD_COST
        return int(ceil_div(columns, tile.width)) * step / tile.height

    best = min(tiles, key=cost)
    return best if cost(best) < 0.96 * cost(usual) else usual


def fetch_ahead(panels: Tensor, panel: Any, steps: Sequence[Any], turn: Any, turns: int) -> None:
    """Filters come from far away, so the tiles that run down one panel share out fetching another.

    This is for the given steps of the tile whose `turn` it is.
    """
    _, length, width = panels.shape
    pace, line = ceil_div(width, turns), _LINE_BYTES // panels.dtype.itemsize
    for ahead in range(0, pace * len(steps), line):
        kx.memory(panels).prefetch([panel, 0, (turn * length + steps[0]) * pace + ahead], level=2)
