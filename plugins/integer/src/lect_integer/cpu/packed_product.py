"""`integer.dequantize_matmul`: floats times weights that stay packed in memory.

The weights are laid out once so that each lane of a register holds the bits of one column. A single
row multiplies them as it decodes them. More rows share a panel that is decoded into the cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import Operation, Tensor, sizes
from lect_integer.cpu.panels import LINE_WORDS, Block, Tiling, pieces
from lect_integer.ops import products
from lect_integer.types import limits
from lect_kernel import Scalar
from lect_kernel import experimental as kx

_WORD = 32
_FETCHED_AHEAD = 512  # Words.


class _Weights:
    """A matrix in panels. Down a column, a `run` of weights fills `words` words, without sign."""

    def __init__(
        self, weights: Tensor, scale: Tensor, zero_point: Tensor | None, group: int, tiling: Tiling
    ) -> None:
        depth, columns = weights.shape
        self.tiling, self.bits = tiling, weights.element_type.bits
        self.run = _WORD // math.gcd(_WORD, self.bits)
        if isinstance(depth, int) and group >= depth:  # The only group can be of any length.
            group = pieces(max(depth, 1), self.run) * self.run
        self.run = math.gcd(self.run, group)
        self.words = pieces(self.run * self.bits, _WORD)
        self.group, self.groups, self.runs = group, pieces(depth, group), group // self.run
        self._lowest = limits(weights.element_type)[0]
        self._packed = self._pack(self._unsigned(weights))
        by_group = [self.groups, columns]
        self._scales = self._in_panels(nn.broadcast_to(scale.astype(np.float32), shape=by_group))
        self._zeros = None
        if zero_point is not None:
            zeros = nn.broadcast_to(self._unsigned(zero_point), shape=by_group)
            self._zeros = self._in_panels(zeros)

    def _unsigned(self, x: Tensor) -> Tensor:
        return nn.elementwise(lambda q: q.astype(np.int32) - self._lowest, x, dtype=np.uint8)

    def _in_panels(self, x: Tensor) -> Tensor:
        width = self.tiling.width
        shape = [self.tiling.panels, self.groups, width]
        return kx.materialize(
            kernel.compute(shape, lambda p, g, lane: kernel.padded(x)[g, p * width + lane])
        )

    def _pack(self, weights: Tensor) -> Tensor:
        width, bits = self.tiling.width, self.bits

        def word(panel: Scalar, run: Scalar, word: Scalar, lane: Scalar) -> Any:
            def field(k: Scalar) -> Any:
                value = kernel.padded(weights)[run * self.run + k, panel * width + lane]
                wide, at = value.astype(np.uint32), (k * bits - word * _WORD).astype(np.int32)
                # A shift by the whole word or more gives nothing.
                return kx.where(at < 0, wide >> (-at).view(np.uint32), wide << at.view(np.uint32))

            return kernel.sum(self.run, field)

        shape = [self.tiling.panels, self.groups * self.runs, self.words, width]
        return kx.materialize(kernel.compute(shape, word))

    def scales(self, panel: Scalar, group: Scalar) -> list[Scalar]:
        return [self._scales[panel, group, at] for at in self.tiling.column_lanes()]

    def levels(self, panel: Scalar, group: Scalar) -> Iterator[tuple[Scalar, int, list[Scalar]]]:
        """Loops down a group. Gives each row's run and place in it, and its `q - zero_point`."""
        columns = self.tiling.column_lanes()
        zeros = [
            -self._lowest if self._zeros is None else self._zeros[panel, group, at].astype(np.int32)
            for at in columns
        ]
        for step in kx.loop(self.runs):
            run = group * self.runs + step
            for ahead in range(0, self.words * self.tiling.width, LINE_WORDS):
                kx.memory(self._packed).prefetch([panel, run, 0, _FETCHED_AHEAD + ahead])
            words = [[self._packed[panel, run, w, at] for w in range(self.words)] for at in columns]
            for k in range(self.run):
                centred = [self._field(w, k) - zero for w, zero in zip(words, zeros, strict=True)]
                yield run * self.run + k, k, [level.astype(np.float32) for level in centred]

    def _field(self, words: list[Scalar], k: int) -> Scalar:
        word, shift = divmod(k * self.bits, _WORD)
        raw = words[word] >> shift
        if shift + self.bits > _WORD:
            raw |= words[word + 1] << (_WORD - shift)
        return (raw & ((1 << self.bits) - 1)).view(np.int32)


@lect.traced
def dequantize_matmul(
    a: Tensor, weights: Tensor, scale: Tensor, zero_point: Tensor | None, *, group: int
) -> Tensor:
    rows, columns = sizes.product(a.shape[:-1]), weights.shape[1]
    tiling = Tiling(1, rows, columns, 6, kx.machine().vector_registers // 8)
    packed = _Weights(weights, scale, zero_point, group, tiling)
    depth = packed.groups * packed.group
    left = given = a.reshape(rows, a.shape[-1]).astype(np.float32)
    if depth != a.shape[-1]:
        left = kernel.compute([rows, depth], lambda *i: kernel.padded(given)[i])

    def fill(block: Block) -> None:
        is_one_row = kernel.scalar(rows) <= 1
        for _ in kx.when(is_one_row):
            _decode_and_multiply(block, left, packed)
        for _ in kx.when(~is_one_row):
            panel = _decoded(block.panel, packed)
            for tile in block.tiles():
                for k in kx.loop(depth):
                    right = [panel[k, at] for at in tiling.column_lanes()]
                    tile.accumulate(kernel.fma, (left[row, k] for row in tile.rows), right)

    work = (rows + 2) * depth * columns // (2 * tiling.lanes)
    product = tiling.launch(fill, a, np.float32, work)
    return product.reshape(*a.shape[:-1], columns).astype(a.element_type)


def _decode_and_multiply(block: Block, left: Tensor, weights: _Weights) -> None:
    totals = block.zeros()
    for group in kx.loop(weights.groups):
        # Two sets of sums take turns, so that no multiply-add waits for the one before.
        turns = block.zeros(), block.zeros()
        for row, k, levels in weights.levels(block.panel, group):
            factor = left[0, row]
            for part, level in zip(turns[k % 2], levels, strict=True):
                part.value = kernel.fma(factor, level, part.value)
        scales = weights.scales(block.panel, group)
        for total, even, odd, scale in zip(totals, *turns, scales, strict=True):
            total.value = kernel.fma(even.value + odd.value, scale, total.value)
    block.store(0, totals)


def _decoded(panel: Scalar, weights: _Weights) -> kx.Memory:
    tiling = weights.tiling
    decoded = kx.scratch([weights.groups * weights.group, tiling.width], np.float32)
    for group in kx.loop(weights.groups):
        scales = weights.scales(panel, group)
        for row, _, levels in weights.levels(panel, group):
            for at, level, scale in zip(tiling.column_lanes(), levels, scales, strict=True):
                decoded[row, at] = level * scale
    return decoded


def _suits(op: Operation) -> bool:
    a, weights = (operand.type.element_type for operand in op.operands[:2])
    return bool(a.carrier.dtype == np.float32 and weights.bits <= 8)


KERNELS = [lect.Kernel(products.dequantize_matmul, dequantize_matmul, when=_suits)]
