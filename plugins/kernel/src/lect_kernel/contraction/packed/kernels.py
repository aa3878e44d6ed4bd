"""The two uses of packed weights. They choose the same layout, so tied weights are held once."""

from __future__ import annotations

import numpy as np

import lect_kernel as kernel
from lect import Tensor, sizes
from lect_kernel import experimental as kx
from lect_kernel.contraction.dots import Dot
from lect_kernel.contraction.packed import floats, int8
from lect_kernel.contraction.packed.matrices import Blocks, Quantized
from lect_kernel.contraction.packed.panels import BlockPanels, QuantizedPanels
from lect_kernel.contraction.tile import Tile


def packed_matmul(machine: kx.Machine, lhs: Tensor, matrix: Quantized | Blocks) -> Tensor:
    """`lhs @ matrix.T`, in f32."""
    (*batch, depth), columns = lhs.shape, matrix.shape[0]
    rows = lhs.reshape(sizes.product(batch), depth).astype(np.float32)
    panels, plan = _lay_out(machine, matrix)
    if plan and isinstance(panels, QuantizedPanels):
        return int8.multiply(plan, panels, rows, columns).reshape(*batch, columns)
    return floats.multiply(panels, rows, columns).reshape(*batch, columns)


def packed_rows(machine: kx.Machine, indices: Tensor, matrix: Quantized | Blocks) -> Tensor:
    """`matrix[indices]` in f32, for indices that are in range."""
    panels, _ = _lay_out(machine, matrix)
    return kernel.compute(
        [*indices.shape, matrix.shape[1]],
        lambda *i: panels.weight(kernel.element(indices, i[:-1]), i[-1]),
    )


def _lay_out(
    machine: kx.Machine, matrix: Quantized | Blocks
) -> tuple[QuantizedPanels | BlockPanels, int8.Plan | None]:
    tile = Tile.fitting(machine, Dot.fma(np.float32), matrix.shape[0])
    if isinstance(matrix, Blocks):
        return BlockPanels(matrix, tile), None
    plan = int8.Plan.choose(machine, matrix)
    return QuantizedPanels(matrix, plan.tile if plan else tile, in_bytes=bool(plan)), plan
