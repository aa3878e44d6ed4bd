"""`integer.matmul` on the processor's dot-product instructions.

The loops multiply the operands as they are stored. Ops that fuse into the product then take out the
zero points, with `(a - x) . (b - y) = a . b - x sum(b) - y sum(a - x)`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import Operation, Tensor, sizes
from lect_integer.cpu.dots import SMALL, Dot, best_dot
from lect_integer.cpu.panels import LINE_WORDS, Block, Tile, Tiling, pieces
from lect_integer.ops import products
from lect_integer.types import limits
from lect_kernel import Scalar
from lect_kernel import experimental as kx

_FEWEST_SHARES = 4  # A processor drops prefetches that come in one long burst.


@lect.traced
def matmul(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Any:
    return _centred_product(best_dot(is_small=False), a, b, a_zero, b_zero)


@lect.traced
def matmul_by_small(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Any:
    return _centred_product(best_dot(is_small=True), a, b, a_zero, b_zero)


def _has_small_weights(op: Operation) -> bool:
    weights = Tensor(op.operands[1])
    if max(map(abs, limits(weights.element_type))) <= SMALL:
        return True
    known = weights.constant if weights.element_type.kind == "i" else None
    return known is not None and known.min(initial=0) >= -SMALL and known.max(initial=0) <= SMALL


def _centred_product(
    dot: Dot, a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None
) -> Any:
    (a, a_zero), (b, b_zero) = _moved(a, a_zero, dot.left), _moved(b, b_zero, dot.right)
    total: Any = _product(dot, a, b)
    if a_zero is not None:
        total = total - a_zero * _sums(b, -2)
    if b_zero is not None:
        centred = a.astype(np.int32) if a_zero is None else a.astype(np.int32) - a_zero
        total = total - b_zero * _sums(centred, -1)
    return total


def _moved(x: Tensor, zero_point: Tensor | None, dtype: Any) -> tuple[Tensor, Any]:
    """The operand in a dtype that an instruction takes, and its zero point there, as an i32."""
    (low, high), room = limits(x.element_type), np.iinfo(dtype)
    shift = 128 if low < room.min else -128 if high > room.max else 0
    zero: Any = None if zero_point is None else zero_point.astype(np.int32)
    if not shift:
        return x.astype(dtype), zero
    moved = nn.elementwise(lambda value: value.astype(np.int16) + shift, x, dtype=dtype)
    return moved, lect.constant(shift, np.int32) if zero is None else zero + shift


def _sums(x: Tensor, axis: int) -> Any:
    return np.sum(x.astype(np.int32), axis, np.int32, keepdims=True)


def _product(dot: Dot, a: Tensor, b: Tensor) -> Tensor:
    shape = nn.matmul(a, b.astype(a.dtype)).shape  # Unused, and so never computed.
    *batch, rows, columns = shape
    depth, count = a.shape[-1], sizes.product(batch)
    if sizes.product(b.shape[:-2]) == 1:  # All the rows then make one matrix.
        count, rows = 1, count * rows
    else:
        a, b = (nn.broadcast_to(x, shape=[*batch, *x.shape[-2:]]) for x in (a, b))
    a, b = a.reshape(count, rows, depth), b.reshape(count, b.shape[-2], columns)
    tiling = Tiling(count, rows, columns, dot.height, kx.machine().vector_registers // 8)
    return _multiplied(dot, tiling, a, b).reshape(shape)


def _multiplied(dot: Dot, tiling: Tiling, a: Tensor, b: Tensor) -> Tensor:
    """A step of the sum takes a 32-bit word from each row of a, and one from each column of b."""
    unrolled = 32 // kx.machine().vector_registers  # A small tile's step is too short for a loop.
    steps = pieces(a.shape[-1], unrolled * dot.depth) * unrolled
    left, panels = a, _panels(b, dot, tiling, steps)
    if a.shape[-1] != steps * dot.depth:
        left = kernel.compute([*a.shape[:-1], steps * dot.depth], lambda *at: kernel.padded(a)[at])

    def fill(block: Block) -> None:
        def of_row(row: Scalar, step: Scalar) -> Scalar:
            word = left[block.batch, row, step * dot.depth + kx.lanes(dot.depth)].view(np.uint32)
            return kx.shuffle([word], [0] * tiling.lanes).view(dot.left)

        for tile in block.tiles():
            _fetch_next_panel(panels, block, tile)
            for turn in kx.loop(steps // unrolled):
                for step in (turn * unrolled + k for k in range(unrolled)):
                    at = block.batch, block.panel, step
                    right = [panels[(*at, c)].view(dot.right) for c in tiling.column_lanes()]
                    tile.accumulate(dot.add, (of_row(row, step) for row in tile.rows), right)

    work = tiling.batch * sizes.maximum(tiling.rows, 4) * steps * tiling.columns // tiling.lanes
    return tiling.launch(fill, a, np.int32, work)


def _panels(b: Tensor, dot: Dot, tiling: Tiling, steps: lect.Size) -> Tensor:
    """The words of the right operand, as `[batch, panel, step, column]`."""
    bits = 32 // dot.depth

    def word(batch: Scalar, panel: Scalar, step: Scalar, lane: Scalar) -> Any:
        parts = [
            kernel.padded(b)[batch, step * dot.depth + k, panel * tiling.width + lane]
            for k in range(dot.depth)
        ]
        return sum(p.view(f"uint{bits}").astype(np.uint32) << k * bits for k, p in enumerate(parts))

    return kx.materialize(kernel.compute([tiling.batch, tiling.panels, steps, tiling.width], word))


def _fetch_next_panel(panels: Tensor, block: Block, tile: Tile) -> None:
    """Weights come from far away, so each tile asks for its share of the next ones."""
    lines = pieces(sizes.product(panels.shape[2:]), LINE_WORDS)
    share = pieces(lines, kx.maximum(block.tile_count, _FEWEST_SHARES))
    for k in kx.loop(share):
        at = [block.batch, block.panel + 1, 0, (tile.number * share + k) * LINE_WORDS]
        kx.memory(panels).prefetch(at, level=2)


KERNELS = [
    lect.Kernel(products.matmul, matmul),
    lect.Kernel(products.matmul, matmul_by_small, when=_has_small_weights, priority=1),
]
