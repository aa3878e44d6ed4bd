"""f32 activations times packed weights.

A single row multiplies the weights as it decodes them. More rows share a panel that is decoded
into the cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import lect_kernel as kernel
from lect import Size, Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction.blocking import Blocking
from lect_kernel.contraction.gemm import CacheBlock, Microkernel, gemm
from lect_kernel.contraction.packed.panels import BlockPanels, QuantizedPanels


def multiply(panels: QuantizedPanels | BlockPanels, lhs: Tensor, columns: Size) -> Tensor:
    tile, (rows, depth), lane_count = panels.tile, lhs.shape, panels.tile.width
    blocking = Blocking.by_panel(tile, [rows, columns], panels.depth, panels.unit)
    if rows == 1:  # No panel is decoded, so none has to fit the cache.
        blocking = replace(blocking, block_steps=panels.depth)

    def load(block: CacheBlock) -> Microkernel:
        at, lane = (block.first_panel, block.first_step, block.steps), kx.lanes(lane_count)

        def unless_padding(weight: Scalar, step: Scalar) -> Scalar:
            """The activations there are zeros, which an infinite weight would turn into NaN."""
            if panels.depth == depth:
                return weight
            return kx.where(block.first_step + step < depth, weight, np.float32(0))

        decoded = kx.scratch([blocking.block_steps, lane_count], np.float32)
        for _ in kx.when(kernel.scalar(rows) > 1):
            for affine, weights in panels.groups(*at):
                for step, _, level in weights:
                    decoded[step, lane] = unless_padding(affine.weight(level), step)

        def decode_and_multiply(row: Size, lhs: Any) -> Scalar:
            total = kx.Variable(0, np.float32, lane_count)
            for affine, weights in panels.groups(*at):
                # An offset may cancel the scaled level, so it cannot wait for the group's sum.
                scale = affine.scale if affine.offset is None else None
                # Two sums take turns, so that no multiply-add waits for the one before.
                even, odd = turns = [kx.Variable(0, np.float32, lane_count) for _ in range(2)]
                for step, k, level in weights:
                    weight = affine.weight(level) if scale is None else affine.centred(level)
                    weight = unless_padding(weight, step)
                    turns[k % 2].value = kernel.fma(lhs(row, step), weight, turns[k % 2].value)
                group = even.value + odd.value
                total.value += group if scale is None else group * scale
            return total.value

        def microkernel(_: Scalar, __: Scalar, rows: Sequence[Size], lhs: Any) -> list[Scalar]:
            if len(rows) == 1:
                return [decode_and_multiply(rows[0], lhs)]
            if tile.machine.vector_bytes == 32 and "avx2" in tile.machine.features:
                # LLVM would keep the constants of decoding in registers, and spill the tile's sums.
                kx.intrinsic("llvm.x86.avx.vzeroall")
            return tile.contract(rows, block.steps, lhs, lambda step: decoded[step, lane])

        return microkernel

    if panels.depth == depth:
        return gemm(blocking, lhs, load)
    return gemm(
        blocking, kernel.compute([rows, panels.depth], lambda *i: kernel.padded(lhs)[i]), load
    )
