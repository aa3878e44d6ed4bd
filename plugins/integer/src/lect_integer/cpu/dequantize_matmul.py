"""`integer.dequantize_matmul`: floats times weights that stay packed in memory.

The weights are laid out once so that each lane of a register holds the bits of one column. A single
row multiplies them as it decodes them. More rows share a panel that is decoded into the cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import Operation, Size, Tensor, sizes
from lect_integer.ops import products
from lect_integer.types import limits
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import (
    CACHE_LINE,
    Blocking,
    CacheBlock,
    Dot,
    Microkernel,
    Tile,
    ceil_div,
    gemm,
)

_WORD = 32
_PREFETCH_DISTANCE = 512  # Words.


class _Weights:
    """A matrix in panels. Down a column, a `run` of weights fills `words` words, without sign."""

    def __init__(
        self, weights: Tensor, scale: Tensor, zero_point: Tensor | None, group: int, tile: Tile
    ) -> None:
        depth, columns = weights.shape
        self.tile, self.bits = tile, weights.element_type.bits
        self.panels = ceil_div(columns, tile.width)
        self.run = _WORD // math.gcd(_WORD, self.bits)
        if isinstance(depth, int) and group >= depth:  # The only group can be of any length.
            group = ceil_div(max(depth, 1), self.run) * self.run
        self.run = math.gcd(self.run, group)
        self.words = ceil_div(self.run * self.bits, _WORD)
        self.group, self.groups, self.runs = group, ceil_div(depth, group), group // self.run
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
        width = self.tile.width
        shape = [self.panels, self.groups, width]
        return kx.materialize(
            kernel.compute(shape, lambda p, g, lane: kernel.padded(x)[g, p * width + lane])
        )

    def _pack(self, weights: Tensor) -> Tensor:
        width, bits = self.tile.width, self.bits

        def word(panel: Scalar, run: Scalar, word: Scalar, lane: Scalar) -> Any:
            def field(k: Scalar) -> Any:
                value = kernel.padded(weights)[run * self.run + k, panel * width + lane]
                wide, at = value.astype(np.uint32), (k * bits - word * _WORD).astype(np.int32)
                # A shift by the whole word or more gives nothing.
                return kx.where(at < 0, wide >> (-at).view(np.uint32), wide << at.view(np.uint32))

            return kernel.sum(self.run, field)

        shape = [self.panels, self.groups * self.runs, self.words, width]
        return kx.materialize(kernel.compute(shape, word))

    def load(self, blocking: Blocking, block: CacheBlock) -> Microkernel:
        """The GEMM's loader. A tile of one row does not read the decoded panel."""
        tile, lane = self.tile, kx.lanes(self.tile.width)
        decoded = kx.scratch([blocking.block_steps, tile.width], np.float32)
        for _ in kx.when(kernel.scalar(blocking.rows) > 1):
            for scale, levels in self._groups(block):
                for step, _, level in levels:
                    decoded[step, lane] = level * scale

        def microkernel(_: Scalar, __: Scalar, rows: Sequence[Size], lhs: Any) -> list[Scalar]:
            if len(rows) == 1:
                return [self._decode_and_multiply(block, rows[0], lhs)]
            return tile.contract(rows, block.steps, lhs, lambda step: decoded[step, lane])

        return microkernel

    def _decode_and_multiply(self, block: CacheBlock, row: Size, lhs: Any) -> Scalar:
        total = kx.Variable(0, np.float32, self.tile.width)
        for scale, levels in self._groups(block):
            # Two sums take turns, so that no multiply-add waits for the one before.
            even, odd = turns = [kx.Variable(0, np.float32, self.tile.width) for _ in range(2)]
            for step, k, level in levels:
                turns[k % 2].value = kernel.fma(lhs(row, step), level, turns[k % 2].value)
            total.value = kernel.fma(even.value + odd.value, scale, total.value)
        return total.value

    def _groups(
        self, block: CacheBlock
    ) -> Iterator[tuple[Scalar, Iterator[tuple[Scalar, int, Scalar]]]]:
        """Loops over the groups of a block. Gives the scales of each, and a loop down it."""
        for g in kx.loop(block.steps // self.group):
            at = block.first_panel, block.first_step // self.group + g
            yield self._scales[*at, kx.lanes(self.tile.width)], self._levels(*at, g * self.group)

    def _levels(
        self, panel: Scalar, group: Scalar, first: Scalar
    ) -> Iterator[tuple[Scalar, int, Scalar]]:
        """Gives each row's step from `first` on, its place in its run, and `q - zero_point`."""
        lane, zeros = kx.lanes(self.tile.width), self._zeros
        zero = -self._lowest if zeros is None else zeros[panel, group, lane].astype(np.int32)
        for i in kx.loop(self.runs):
            run = group * self.runs + i
            for ahead in range(0, self.words * self.tile.width, CACHE_LINE * 8 // _WORD):
                kx.memory(self._packed).prefetch([panel, run, 0, _PREFETCH_DISTANCE + ahead])
            words = [self._packed[panel, run, w, lane] for w in range(self.words)]
            for k in range(self.run):
                yield first + i * self.run + k, k, (self._field(words, k) - zero).astype(np.float32)

    def _field(self, words: list[Scalar], k: int) -> Scalar:
        word, shift = divmod(k * self.bits, _WORD)
        raw = words[word] >> shift
        if shift + self.bits > _WORD:
            raw |= words[word + 1] << (_WORD - shift)
        return (raw & ((1 << self.bits) - 1)).view(np.int32)


@lect.traced
def dequantize_matmul(
    a: Tensor,
    weights: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    *,
    group: int,
    context: kx.LoweringContext,
) -> Tensor:
    rows, columns = sizes.product(a.shape[:-1]), weights.shape[1]
    tile = Tile.fitting(context.machine, Dot.fma(np.float32), columns)
    packed = _Weights(weights, scale, zero_point, group, tile)
    depth = packed.groups * packed.group
    lhs = given = a.reshape(rows, a.shape[-1]).astype(np.float32)
    if depth != a.shape[-1]:
        lhs = kernel.compute([rows, depth], lambda *i: kernel.padded(given)[i])
    blocking = Blocking.by_panel(tile, [rows, columns], depth, packed.group)
    if rows == 1:  # No panel is decoded, so none has to fit the cache.
        blocking = replace(blocking, block_steps=depth)
    sums = gemm(blocking, lhs, lambda block: packed.load(blocking, block))
    return sums.reshape(*a.shape[:-1], columns).astype(a.element_type)


def _is_supported(op: Operation) -> bool:
    a, weights = (operand.type.element_type for operand in op.operands[:2])
    return bool(a.carrier.dtype == np.float32 and weights.bits <= 8)


KERNELS = [lect.Kernel(products.dequantize_matmul, dequantize_matmul, when=_is_supported)]
