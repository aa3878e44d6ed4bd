"""Transposes and channel shuffles: a block turns a tile around in shared memory.

It computes the tile in the order in which the operands lie, and writes it in the result's.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

import lect_kernel as kernel
from lect import Size, sizes
from lect_cuda.geometry import BLOCK, WARP, ceil_div
from lect_cuda.schedule.elements import evaluate, packet_lanes
from lect_cuda.schedule.thread_groups import barrier, likely
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel import targets as kt

_PACKETS_A_THREAD = 2
_BANK_BYTES = 4


def transposed_loop(loops: kt.StageLoops) -> int | None:
    """The loop that most reads run along, if that is not the last, which the result runs along."""
    nest, last = loops.nest, len(loops.nest.loops) - 1
    if last < 1 or 0 in nest.extents:
        return None
    votes: Counter[int] = Counter()
    for offset in loops.offsets.values():
        strides = [nest.stride(offset, loop) for loop in range(last + 1)]
        # A read that repeats along a loop is of a smaller tensor, which the caches keep.
        if 1 in strides and strides[-1] not in (-1, None) and 0 not in strides:
            votes[last - strides[::-1].index(1)] += 1
    winner = min(votes, key=lambda loop: (-votes[loop], loop), default=last)
    return None if winner == last else winner


def emit_tiles(loops: kt.StageLoops, across: int) -> Size:
    """Emits one task, and gives the number of them."""
    nest, element, last = loops.nest, loops.stage.element, len(loops.nest.loops) - 1
    lanes = packet_lanes([loops.stage])
    tile = _tile(nest.extents, across, lanes)
    grid = [ceil_div(extent, side) for extent, side in zip(nest.extents, tile, strict=True)]
    tasks = sizes.product(grid) * BLOCK
    task = sizes.symbol(kt.indices.TASK, tasks)
    corner = [
        at * side for at, side in zip(kernel.unflatten(task // BLOCK, grid), tile, strict=True)
    ]

    def sweep(
        order: list[int],
    ) -> Iterator[tuple[list[Size], dict[sizes.Index, Size], Scalar | None]]:
        """The tile's elements in an order of its loops: within it, in the stage, and their mask."""
        sides = [tile[loop] for loop in order]
        count, step = math.prod(sides), BLOCK * lanes
        # Where a loop ends inside a tile: its period in positions, and how many of those remain.
        ends = [
            (math.prod(sides[k:]), (nest.extents[loop] - corner[loop]) * math.prod(sides[k + 1 :]))
            for k, loop in enumerate(order)
            if nest.extents[loop] % tile[loop] != 0
        ]
        is_ragged = count % lanes != 0 or any(remaining % lanes != 0 for _, remaining in ends)
        for turn in kx.loop(ceil_div(count, step)):
            first = kx.as_size(turn) * step + task % BLOCK * lanes
            rooms = [count - first, *(remaining - first % period for period, remaining in ends)]
            room = functools.reduce(sizes.minimum, rooms)
            for _ in kx.when(kernel.scalar(room) > 0):
                position = kx.as_size(first + kx.lanes(lanes))
                inner = dict(zip(order, kernel.unflatten(position, sides), strict=True))
                within = [inner[loop] for loop in range(len(tile))]
                indices = nest.at([start + at for start, at in zip(corner, within, strict=True)])
                yield within, indices, kx.first_lanes(room, lanes) if is_ragged else None

    others = [loop for loop in range(last) if loop != across]
    reading, writing = [*others, last, across], [*others, across, last]
    shape = [tile[loop] for loop in reading]
    if shape[-1] * element.dtype.itemsize % (WARP * _BANK_BYTES // 2) == 0:
        shape[-1] += max(1, _BANK_BYTES // element.dtype.itemsize)  # A column spans the banks.
    shared = kt.Stored.scratch(shape, element, shared=True)
    for within, indices, mask in sweep(reading):
        shared.write([within[loop] for loop in reading], evaluate(loops, indices, mask), mask)
    barrier()
    for within, indices, mask in sweep(writing):
        value = shared.read([within[loop] for loop in reading], mask)
        loops.write(indices, value, mask)
    return tasks


def _tile(extents: Sequence[Size], across: int, lanes: int) -> list[int]:
    """Its sides. One that does not span its loop is a whole number of packets."""
    budget, last = BLOCK * _PACKETS_A_THREAD * lanes, len(extents) - 1
    tile = [1] * len(extents)

    def side(loop: int, room: int) -> int:
        extent = extents[loop]
        return (
            extent if isinstance(extent, int) and extent <= room else max(1, room // lanes) * lanes
        )

    shorter, longer = sorted([across, last], key=lambda loop: likely(extents[loop]))
    tile[shorter] = side(shorter, 1 << (budget.bit_length() - 1) // 2)
    tile[longer] = side(longer, budget // tile[shorter])
    others = [loop for loop in range(last) if loop != across]
    if others and (tile[across], tile[last]) == (extents[across], extents[last]):
        # Small planes, such as a pixel's channels, are taken several at a time.
        plane = tile[across] * tile[last]
        whole = lanes // math.gcd(lanes, plane)
        planes = budget // plane
        tile[others[-1]] = min(planes // whole * whole or planes, likely(extents[others[-1]]))
    return tile
