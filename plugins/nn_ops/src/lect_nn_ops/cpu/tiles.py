"""The register tile at the heart of every matrix product, and the packing that feeds it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx


def ceil_div(size: Any, step: Any) -> Any:
    return (size + step - 1) // step


@dataclass(frozen=True)
class Tile:
    """`height` rows of `width` sums, which with one row of the right operand fill the registers."""

    height: int
    width: int
    dtype: np.dtype[Any]

    @classmethod
    def fitting(cls, columns: Size, dtype: Any) -> Tile:
        machine, dtype = kx.machine(), np.dtype(dtype)
        lanes, most = machine.vector_bytes // dtype.itemsize, machine.vector_registers // 8
        vectors = most
        if isinstance(columns, int):  # The widest tile that wastes little on padding.
            padded = {
                v: ceil_div(columns, v * lanes) * v * (1 + 0.2 / v) for v in range(most, 0, -1)
            }
            vectors = min(padded, key=padded.__getitem__)
        height = min((machine.vector_registers * 3 // 4) // vectors, 8)
        return cls(height, vectors * lanes, dtype)

    def multiply(
        self,
        height: int,
        depth: Any,
        left: Callable[[int, Scalar], Scalar],
        right: Callable[[Scalar], Scalar],
    ) -> list[Scalar]:
        """For each row, the sum over k of the scalar `left(row, k)` times the vector `right(k)`."""
        sums = [kx.Variable(0, self.dtype, self.width) for _ in range(height)]
        for k in kx.loop(depth):
            vector = right(k)
            for row, total in enumerate(sums):
                total.value = kernel.fma(left(row, k), vector, total.value)
        return [total.value for total in sums]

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
    """Matrices cut into panels of `tile.width` columns, so that a tile reads memory in order."""
    *batch, depth, columns = matrices.shape

    def element(*indices: Any) -> Scalar:
        *at, panel, k, j = indices
        return kernel.padded(matrices)[(*at, k, panel * tile.width + j)]

    shape = [*batch, ceil_div(columns, tile.width), depth, tile.width]
    return kx.materialize(kernel.compute(shape, element, tile.dtype))


def cycles(multiplications: Size, dtype: np.dtype[Any]) -> Size:
    """A rough time for so many multiply-adds, at two vectors a cycle."""
    return sizes.maximum(multiplications * dtype.itemsize // (2 * kx.machine().vector_bytes), 0)
