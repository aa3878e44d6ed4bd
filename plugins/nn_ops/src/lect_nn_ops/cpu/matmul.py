"""Matmul: the right operand packed in panels, and a register tile that runs down each."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
from lect import Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_nn_ops.cpu.tiles import Tile, ceil_div, column_mask, cycles, packed
from lect_nn_ops.ops import linear
from lect_nn_ops.shapes import broadcast_indices

_TILES_A_TASK = 22


@lect.traced
def matmul(a: Tensor, b: Tensor) -> Tensor:
    batch, rows, _, columns = linear.product_sizes(a, b)
    element = a.element_type
    a = a.astype(element.carrier)
    if sizes.product(b.shape[:-2]) == 1:  # One right operand: all the rows are one matrix.
        a = a.reshape(sizes.product(a.shape[:-1]), a.shape[-1])
        b = b.reshape(b.shape[-2:])
    return _product(a, b).reshape(*batch, rows, columns).astype(element)


def _product(a: Tensor, b: Tensor) -> Tensor:
    batch, rows, depth, columns = linear.product_sizes(a, b)
    tile = Tile.fitting(columns, a.dtype)
    panels, block_rows = packed(b, tile), tile.height * _TILES_A_TASK

    def task(result: kx.Memory, *indices: Scalar) -> None:
        *at, block, panel = indices
        left_at, right_at = broadcast_indices(a.shape[:-2], at), broadcast_indices(b.shape[:-2], at)
        right, lane, sums = (
            kx.memory(panels),
            kx.lanes(tile.width),
            kx.scratch([tile.height, tile.width], a.dtype),
        )
        tiles = ceil_div(np.minimum(rows - block * block_rows, block_rows), tile.height)
        for t in kx.loop(tiles):
            first = block * block_rows + t * tile.height
            count = np.minimum(rows - first, tile.height)
            # Weights come from far away, so the tiles of one panel share out fetching the next.
            pace = ceil_div(tile.width, tiles)

            def left_element(row: int, k: Scalar, first: Any = first) -> Scalar:
                return kx.memory(a)[(*left_at, np.minimum(first + row, rows - 1), k)]

            def right_vector(k: Scalar, t: Any = t, pace: Any = pace) -> Scalar:
                right.prefetch([*right_at, panel + 1, 0, (t * depth + k) * pace], level=2)
                return right[(*right_at, panel, k, lane)]

            for height in tile.heights(count, rows):
                for row, total in enumerate(
                    tile.multiply(height, depth, left_element, right_vector)
                ):
                    sums[row, lane] = total
            # A loop, not one write a row, so that the epilogue is compiled once.
            for r in kx.loop(count):
                mask = column_mask(panel * tile.width, columns, tile.width)
                result.write([*at, first + r, panel * tile.width + lane], sums[r, lane], mask)

    return kx.launch(  # type: ignore[no-any-return]
        task,
        a.type.with_shape([*batch, rows, columns]),
        tasks=[*batch, ceil_div(rows, block_rows), panels.shape[-3]],
        work=cycles(sizes.product([*batch, sizes.maximum(rows, 8), depth, columns]), a.dtype),
    )


KERNELS = [
    lect.Kernel(linear.matmul, matmul, when=lambda op: op.result.type.element_type.kind == "f")
]
