"""Matmul: the right operand packed in panels, and a register tile that runs down each."""

from __future__ import annotations

import lect
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_nn_ops.cpu.tiles import Tile, ceil_div, column_mask, cycles, packed
from lect_nn_ops.ops import linear
from lect_nn_ops.shapes import broadcast_indices, broadcast_shapes

_TILES_A_TASK = 22
_FEWEST_ROWS = 3


@lect.traced
def matmul(a: Tensor, b: Tensor) -> Tensor:
    batch, rows, _, columns = linear.product_sizes(a, b)
    tile = Tile.fitting(columns, a.element_type.carrier.dtype)
    left = tile.left_operand(a)
    if sizes.product(b.shape[:-2]) == 1:  # One right operand: all the rows are one matrix.
        left = left.reshape(sizes.product(left.shape[:-1]), left.shape[-1])
        b = b.reshape(b.shape[-2:])
    product = _product(tile, left, packed(b, tile), columns)
    return product.reshape(*batch, rows, columns).astype(a.element_type)


def _product(tile: Tile, left: Tensor, panels: Tensor, columns: Size) -> Tensor:
    batch = broadcast_shapes(left.shape[:-2], panels.shape[:-3])
    rows, steps = left.shape[-2], panels.shape[-2]
    block_rows = tile.height * _TILES_A_TASK

    def task(result: kx.Memory, *indices: Scalar) -> None:
        *at, block, panel = indices
        left_at = broadcast_indices(left.shape[:-2], at)
        right_at = broadcast_indices(panels.shape[:-3], at)
        right, lane = kx.memory(panels), kx.lanes(tile.width)
        sums = kx.scratch([tile.height, tile.width], tile.dtype)
        tiles = ceil_div(kx.minimum(rows - block * block_rows, block_rows), tile.height)
        # Weights come from far away, so the tiles of one panel share out fetching the next.
        pace = ceil_div(tile.width, tiles)
        for t in kx.loop(tiles):
            first = block * block_rows + t * tile.height
            count = kx.minimum(rows - first, tile.height)
            for height in tile.heights(count, rows):
                totals = tile.zeros(height)
                starts = [(*left_at, kx.minimum(first + r, rows - 1)) for r in range(height)]
                for run in tile.runs(steps, height):
                    right.prefetch([*right_at, panel + 1, 0, (t * steps + run[0]) * pace], level=2)
                    for k in run:
                        factors = [tile.step_of(left, start, k) for start in starts]
                        tile.accumulate(totals, factors, right[(*right_at, panel, k, lane)])
                for r, total in enumerate(totals):
                    sums[r, lane] = total.value
            # A loop, not one write a row, so that the epilogue is compiled once.
            mask = column_mask(panel * tile.width, columns, tile.width)
            for row in kx.loop(count):
                result.write([*at, first + row, panel * tile.width + lane], sums[row, lane], mask)

    return kx.launch(  # type: ignore[no-any-return]
        task,
        left.ir_context.foundation.tensor_type([*batch, rows, columns], tile.dtype),
        tasks=[*batch, ceil_div(rows, block_rows), panels.shape[-3]],
        work=cycles(sizes.product([*batch, sizes.maximum(rows, 8), steps, columns]), tile.dtype),
    )


def _is_worth_packing(op: lect.Operation) -> bool:
    """Where the right operand is one column, or would be read just once, the formula is faster."""
    *_, rows, columns = op.result.type.shape
    is_reused = kx.is_constant(op.operands[1]) or not sizes.nonnegative(_FEWEST_ROWS - 1 - rows)
    return op.result.type.element_type.kind == "f" and columns != 1 and is_reused


KERNELS = [lect.Kernel(linear.matmul, matmul, when=_is_worth_packing)]
