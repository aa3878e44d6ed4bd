"""Loaders for an RHS in memory. Both lay it out in panels, which a tile reads in order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction.blocking import Blocking
from lect_kernel.contraction.gemm import CacheBlock, Microkernel, RhsLoader, gemm
from lect_kernel.contraction.indexing import batch_indices, ceil_div, grid, pinned, tail_mask
from lect_kernel.contraction.tile import CACHE_LINE, Tile, prefetch_share

_ROWS_AHEAD = 4
_MIN_SHARES = 16  # A processor drops prefetches that come in one long burst.


def matmul(
    tile: Tile, lhs: Tensor, rhs: Tensor, shape: Sequence[Size], *, copies_rhs: bool = False
) -> Tensor:
    """`lhs @ rhs`, whose shape is `shape`, in the accumulator's type."""
    flat, depth = shape, lhs.shape[-1]
    if sizes.product(rhs.shape[:-2]) == 1:  # With one RHS, all the rows are one matrix.
        flat = [sizes.product(shape[:-1]), shape[-1]]
        lhs, rhs = lhs.reshape(flat[0], depth), rhs.reshape(rhs.shape[-2:])
    blocking = Blocking.choose(tile, flat, depth, copies_rhs=copies_rhs)
    loader = _copied(blocking, rhs) if copies_rhs else _packed(blocking, rhs)
    return gemm(blocking, lhs, loader).reshape(shape)


def pack_panels(tile: Tile, rhs: Tensor) -> Tensor:
    """`[..., depth, columns]` as words `[..., panel, step, lane]`, padded with zeros."""
    packed = _pack(tile, rhs, 1, ceil_div(rhs.shape[-2], tile.dot.depth))
    return packed.reshape(*packed.shape[:-4], *packed.shape[-3:])


def _pack(tile: Tile, rhs: Tensor, blocks: Size, steps: Size) -> Tensor:
    def word(*indices: Any) -> Scalar:
        *batch, block, panel, step, lane = indices
        row, column = (block * steps + step) * tile.dot.depth, panel * tile.width + lane
        values = [kernel.padded(rhs)[*batch, row + k, column] for k in range(tile.dot.depth)]
        return tile.dot.rhs_word(values)

    shape = [*rhs.shape[:-2], blocks, ceil_div(rhs.shape[-1], tile.width), steps, tile.width]
    return kx.materialize(kernel.compute(shape, word))


def _packed(blocking: Blocking, rhs: Tensor) -> RhsLoader:
    """Packs the whole RHS ahead of the GEMM: for weights, once, when the program is compiled."""
    tile, blocks = blocking.tile, blocking.step_blocks
    panels = _pack(tile, rhs, blocks, blocking.block_steps)

    def load(block: CacheBlock) -> Microkernel:
        batch = batch_indices(rhs, block.batch)

        def microkernel(turn: Scalar, p: Scalar, rows: Sequence[Size], lhs: Any) -> list[Scalar]:
            panel, lane = block.first_panel + p, kx.lanes(tile.width)
            wrapped, following = (block.number + 1) // blocks, (block.number + 1) % blocks
            later = [pinned(following), pinned(panel + wrapped * blocking.block_panels)]
            return tile.contract(
                rows,
                block.steps,
                lhs,
                lambda step: panels[*batch, block.number, panel, step, lane],
                lambda run: prefetch_share(panels, [*batch, *later], run, turn, block.tiles),
            )

        return microkernel

    return load


def _copied(blocking: Blocking, rhs: Tensor) -> RhsLoader:
    """Copies each block into the cache when it is needed, which saves a trip through memory."""
    tile, dot, (depth, columns) = blocking.tile, blocking.tile.dot, rhs.shape[-2:]

    def load(block: CacheBlock) -> Microkernel:
        batch, lane = batch_indices(rhs, block.batch), kx.lanes(tile.width)
        # The spare step keeps the panels from falling on the same sets of the cache.
        panels = kx.scratch([blocking.block_panels, blocking.block_steps + 1, tile.width], dot.word)

        def prefetch(row: Scalar, column: Scalar, level: int) -> None:
            for offset in range(0, tile.width, CACHE_LINE // rhs.dtype.itemsize):
                kx.memory(rhs).prefetch([*batch, row, column + offset], level)

        def read(row: Scalar, column: Scalar) -> Scalar:
            prefetch(row + _ROWS_AHEAD, column, level=1)
            mask = tail_mask(column, columns, tile.width)
            if depth % dot.depth != 0:
                mask = row < depth if mask is None else mask & (row < depth)
            return kx.memory(rhs).read([*batch, row, column + lane], mask)

        for step, p in grid([block.steps, block.panels]):
            row = (block.first_step + step) * dot.depth
            column = (block.first_panel + p) * tile.width
            panels[p, step, lane] = dot.rhs_word([read(row + k, column) for k in range(dot.depth)])

        def prefetch_next_block(turn: Scalar, p: Scalar) -> None:
            share = ceil_div(blocking.block_steps * dot.depth, kx.maximum(block.tiles, _MIN_SHARES))
            first = (block.first_step + blocking.block_steps) * dot.depth + turn * share
            for k in kx.loop(kx.minimum(depth - first, share)):
                prefetch(first + k, (block.first_panel + p) * tile.width, level=2)

        def microkernel(turn: Scalar, p: Scalar, rows: Sequence[Size], lhs: Any) -> list[Scalar]:
            prefetch_next_block(turn, p)
            return tile.contract(rows, block.steps, lhs, lambda step: panels[p, step, lane])

        return microkernel

    return load
