"""The register tile at the heart of every matrix product, and the packing that feeds it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lect_kernel as kernel
from lect import Size, Tensor
from lect_builtin import BFloat16Type
from lect_kernel import Scalar
from lect_kernel import experimental as kx

_TALLEST = 8  # Each row takes a general register for its address.
_ROW_OVERHEAD = 0.2  # What loading the left operand adds to a row, in vectors.


def ceil_div(size: Any, step: Any) -> Any:
    return (size + step - 1) // step


def grid(shape: Sequence[Size]) -> Iterator[tuple[Scalar, ...]]:
    """A nest of loops over the indices of a shape."""
    if not shape:
        yield ()
        return
    for i in kx.loop(shape[0]):
        for rest in grid(shape[1:]):
            yield i, *rest


@dataclass(frozen=True)
class Tile:
    """`height` rows of `width` sums, which with one row of the right operand fill the registers.

    A step of the sum takes `group` products: one, or two of bf16 where the caller allows that
    precision and the processor has the instruction. `left_operand` and `packed` prepare for it.
    """

    height: int
    width: int
    dtype: np.dtype[Any]
    group: int = 1

    @classmethod
    def fitting(cls, columns: Size, dtype: Any) -> Tile:
        machine, dtype = kx.machine(), np.dtype(dtype)
        lanes, most = machine.vector_bytes // dtype.itemsize, machine.vector_registers // 8
        vectors = most
        if isinstance(columns, int):  # The widest tile that wastes little on padding.
            vectors = min(
                range(most, 0, -1), key=lambda v: ceil_div(columns, v * lanes) * (v + _ROW_OVERHEAD)
            )
        has_pairs = machine.precision == "bf16" and "avx512bf16" in machine.features
        return cls.of(vectors, dtype, 2 if has_pairs and dtype == np.float32 else 1)

    @classmethod
    def of(cls, vectors: int, dtype: np.dtype[Any], group: int = 1) -> Tile:
        """The tallest tile whose rows are so many vectors."""
        machine = kx.machine()
        height = min((machine.vector_registers * 3 // 4) // vectors, _TALLEST)
        return cls(height, vectors * machine.vector_bytes // dtype.itemsize, dtype, group)

    def left_operand(self, x: Tensor) -> Tensor:
        """The left operand as `step_of` reads it, whose last axis is the one summed over."""
        if self.group == 1:
            return x.astype(self.dtype)
        shape = [*x.shape[:-1], ceil_div(x.shape[-1], 2) * 2]
        return kernel.compute(shape, lambda *i: _bf16_bits(kernel.padded(x)[i]))

    def step_of(self, left: Tensor, row: Sequence[Any], step: Any) -> Scalar:
        """What one step of the sum takes from a row of a `left_operand`."""
        value = kx.memory(left)[(*row, step * self.group + kx.lanes(self.group))]
        return value if self.group == 1 else value.view(np.uint32)

    def zeros(self, height: int) -> list[kx.Variable]:
        return [kx.Variable(0, self.dtype, self.width) for _ in range(height)]

    def accumulate(
        self, sums: Sequence[kx.Variable], left: Sequence[Scalar], right: Scalar
    ) -> None:
        """One step: adds each of `left` times the vector `right` to its sum."""
        for total, factor in zip(sums, left, strict=True):
            if self.group == 1:
                total.value = kernel.fma(factor, right, total.value)
            else:
                total.value = _dot_pairs(total.value, factor, right)

    def runs(self, steps: Size, height: int) -> Iterator[list[Scalar]]:
        """Loops over the steps of a sum, several at a time where the tile is small.

        With only 16 registers a step is so short that the loop's own instructions would slow it.
        """
        is_short = kx.machine().vector_registers <= 16 and height == self.height
        length = next(n for n in (4, 2, 1) if steps % n == 0) if is_short else 1
        for run in kx.loop(steps // length):
            yield [run * length + k for k in range(length)]

    def heights(self, count: Scalar, rows: Size) -> Iterator[int]:
        """Traces its loop's body once for each height that a tile of `count` of `rows` may need.

        A height may exceed `count` by one: reads of that last row must be kept in range.
        """
        if isinstance(rows, int):
            options = sorted({min(rows, self.height), rows % self.height} - {0})
        else:
            options = sorted({1, *range(self.height, 0, -2)})
        for below, height in zip([0, *options], options, strict=False):
            fits = (count > below if below else True) & (count <= height)
            for _ in kx.when(True if len(options) == 1 else fits):
                yield height


def column_mask(start: Any, columns: Size, width: int) -> Scalar | None:
    """The lanes of a panel that are columns of the matrix, where not all are."""
    return None if columns % width == 0 else kx.first_lanes(columns - start, width)


def packed(matrices: Tensor, tile: Tile) -> Tensor:
    """Matrices as `[..., panel, step, lane]`, so that a tile reads its columns in order."""
    *batch, depth, columns = matrices.shape

    def element(*indices: Any) -> Scalar:
        *at, panel, step, lane = indices
        parts = [
            kernel.padded(matrices)[(*at, step * tile.group + k, panel * tile.width + lane)]
            for k in range(tile.group)
        ]
        if tile.group == 1:
            return parts[0].astype(tile.dtype)
        low, high = (_bf16_bits(part).astype(np.uint32) for part in parts)
        return low | (high << 16)

    shape = [*batch, ceil_div(columns, tile.width), ceil_div(depth, tile.group), tile.width]
    return kx.materialize(kernel.compute(shape, element))


def _bf16_bits(value: Scalar) -> Scalar:
    bf16 = BFloat16Type.get(value.element.ir_context)
    return bf16.encode(value.astype(np.float32))  # type: ignore[no-any-return]


def _dot_pairs(total: Scalar, pair: Scalar, pairs: Scalar) -> Scalar:
    spread = kx.shuffle([pair], [0] * 16)
    registers = [range(start, start + 16) for start in range(0, total.lanes, 16)]
    parts = [
        kx.intrinsic(
            "llvm.x86.avx512bf16.dpbf16ps.512",
            *(kx.shuffle([total], lanes), kx.shuffle([pairs], lanes), spread),
            dtype=np.float32,
            lanes=16,
        )
        for lanes in registers
    ]
    return kx.shuffle(parts, range(total.lanes))


def transposed(rows: Sequence[Scalar]) -> list[Scalar]:
    """The columns of a square of vectors, whose side is a power of two, in registers."""
    side, vectors = len(rows), list(rows)
    half = side // 2
    for _ in range(side.bit_length() - 1):  # Each perfect shuffle rotates the index bits by one.
        vectors = [
            kx.shuffle(pair, [start + k // 2 + k % 2 * side for k in range(side)])
            for pair in zip(vectors[:half], vectors[half:], strict=True)
            for start in (0, half)
        ]
    return vectors


def cycles(multiplications: Size, dtype: np.dtype[Any]) -> Size:
    """A rough time for so many multiply-adds, at two vectors a cycle."""
    return multiplications * dtype.itemsize // (2 * kx.machine().vector_bytes)
