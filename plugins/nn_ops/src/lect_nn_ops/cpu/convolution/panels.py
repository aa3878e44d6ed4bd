"""What direct and Winograd convolution share: a tile's run down one panel of packed filters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lect import Size, Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_nn_ops.cpu.tiles import Tile, ceil_div

_LINE_BYTES = 64


def pinned(index: Any) -> Size:
    """An index that is computed here, once, and not again in each address that has it."""
    size = kx.as_size(index)
    return size if isinstance(size, int) else kx.as_size(kx.Variable(index).value)


def products(
    tile: Tile,
    height: int,
    factors: Callable[[Scalar], Sequence[Scalar]],
    panels: Tensor,
    panel: Any,
    turn: tuple[Scalar, int] | None,
) -> list[Scalar]:
    """For each row, the sum over the steps of its factor times `panels[panel, step]`.

    Filters come from far away, so the tiles of one panel share out fetching the next: `turn` says
    which of how many tiles this one is.
    """
    filters, (_, steps, width) = kx.memory(panels), panels.shape
    totals, line = tile.zeros(height), _LINE_BYTES // panels.dtype.itemsize
    for step in kx.loop(steps):
        if turn is not None:
            pace = ceil_div(width, turn[1])
            for ahead in range(0, pace, line):
                filters.prefetch([panel + 1, 0, (turn[0] * steps + step) * pace + ahead], level=2)
        tile.accumulate(totals, factors(step), filters[panel, step, kx.lanes(tile.width)])
    return [total.value for total in totals]
