"""Attention as one kernel, in which the scores never leave the cache.

A task takes one block of queries, and its vectors run across them. The softmax then needs no
step across lanes, and keys and values are read one number at a time, wherever they lie, with no
packing. Only the queries and the results are transposed, in registers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lect
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import Dot, Tile, ceil_div
from lect_nn_ops.ops import attention as ops
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.shapes import broadcast_indices, broadcast_shapes

_MIN_QUERIES = 8  # With fewer, most lanes would idle, and two matmuls are faster.


@lect.traced
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    visible: Tensor | None = None,
    *,
    scale: float,
    context: kx.LoweringContext,
) -> Tensor:
    element = query.element_type
    query, key, value = widened(query), widened(key), widened(value)
    batch = broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    queries = query.shape[-2]
    depth = lect.require_equal(query.shape[-1], key.shape[-1], "queries and keys differ in depth")
    keys = lect.require_equal(key.shape[-2], value.shape[-2], "keys and values differ in number")
    if mask is not None:
        mask = np.broadcast_to(widened(mask), _mask_shape(mask, batch, queries, keys)).mT  # type: ignore[assignment, arg-type]
    if visible is not None:
        visible = np.broadcast_to(visible, _mask_shape(visible, batch, queries, keys)).mT  # type: ignore[assignment, arg-type]
    tile = Tile.of(context.machine, Dot.fma(query.dtype), vectors=2)

    def task(result: kx.Memory, *indices: Scalar) -> None:
        *at, number = indices
        block = _QueryBlock(tile, at, number * tile.width, queries)
        scores, largest = block.scores(block.load_queries(query, depth), key, mask, visible, scale)
        total = kx.Variable(0, tile.dtype, tile.width)
        for t in kx.loop(keys):
            weight = scores[t, block.lane] = np.exp(scores[t, block.lane] - largest)
            total.value += weight
        share = kx.where(kx.maximum(keys, 0) > 0, 1 / total.value, 0)
        block.store(block.weigh(scores, share, value, keys), result)

    steps = sizes.product([*batch, queries, keys, depth + value.shape[-1] + 16])
    result = kx.launch(
        task,
        query.type.with_shape([*batch, queries, value.shape[-1]]),
        tasks=[*batch, ceil_div(queries, tile.width)],
        work=tile.cycles(steps),
    )
    return result.astype(element)


def _mask_shape(mask: Tensor, batch: Sequence[Size], queries: Size, keys: Size) -> list[Size]:
    """The mask's own shape, at full rank, with sizes that the kernel's loops stay within."""
    own = [1] * (len(batch) + 2 - mask.ndim) + list(mask.shape)
    return [1 if n == 1 else full for n, full in zip(own, [*batch, queries, keys], strict=True)]


@dataclass
class _QueryBlock:
    """The queries from `first`, of the matrices at `at`. Scratch holds one lane for each."""

    tile: Tile
    at: Sequence[Scalar]
    first: Scalar
    queries: Size

    @property
    def lane(self) -> Scalar:
        return kx.lanes(self.tile.width)

    def matrix(self, tensor: Tensor) -> list[Any]:
        return broadcast_indices(tensor.shape[:-2], self.at)

    def squares(self, columns: Size) -> Iterator[tuple[Scalar, Scalar, Scalar]]:
        """Where each square of queries by columns starts, and the mask of its columns."""
        for across in kx.loop(self.tile.width // self.tile.lanes):
            for down in kx.loop(ceil_div(columns, self.tile.lanes)):
                mask = kx.first_lanes(columns - down * self.tile.lanes, self.tile.lanes)
                yield across * self.tile.lanes, down * self.tile.lanes, mask

    def columns(self, count: Size) -> kx.Memory:
        return kx.scratch(
            [ceil_div(count, self.tile.lanes) * self.tile.lanes, self.tile.width], self.tile.dtype
        )

    def matmul(
        self, count: Size, depth: Size, lhs: Callable[[Size, Scalar], Scalar], rhs: kx.Memory
    ) -> Iterator[tuple[Size, Scalar]]:
        """Each row's index and its sum over k of `lhs(row, k) * rhs[k]`. A row may come twice."""
        for t in kx.loop(ceil_div(count, self.tile.height)):
            for rows in self.tile.rows(t * self.tile.height, count):
                sums = self.tile.contract(rows, depth, lhs, lambda k: rhs[k, self.lane])
                yield from zip(rows, sums, strict=True)

    def load_queries(self, query: Tensor, depth: Size) -> kx.Memory:
        columns, lane = self.columns(depth), kx.lanes(self.tile.lanes)
        for i, d, mask in self.squares(depth):
            rows = [
                kx.minimum(self.first + i + r, self.queries - 1) for r in range(self.tile.lanes)
            ]
            square = [kx.memory(query).read([*self.matrix(query), r, d + lane], mask) for r in rows]
            for k, column in enumerate(_transposed(square)):
                columns[d + k, i + lane] = column
        return columns

    def scores(
        self,
        columns: kx.Memory,
        key: Tensor,
        mask: Tensor | None,
        visible: Tensor | None,
        scale: float,
    ) -> tuple[kx.Memory, Scalar]:
        """The scores by key, and the largest. That may miss a NaN, which the sum then catches."""
        keys, depth = key.shape[-2:]
        scores = kx.scratch([keys, self.tile.width], self.tile.dtype)
        largest = kx.Variable(-np.inf, self.tile.dtype, self.tile.width)
        at = self.matrix(key)
        for t, product in self.matmul(keys, depth, lambda t, d: key[*at, t, d], columns):
            score = product * scale + self.bias(mask, t)
            if visible is not None:
                score = kx.where(self.bias(visible, t), score, -np.inf)
            scores[t, self.lane] = score
            largest.value = kx.where(score > largest.value, score, largest.value)
        return scores, largest.value

    def bias(self, mask: Tensor | None, key: Size) -> Any:
        if mask is None:
            return -0.0
        indices = broadcast_indices(mask.shape, [*self.at, key, self.first + self.lane])
        present = kx.first_lanes(self.queries - self.first, self.tile.width)
        return kx.memory(mask).read(indices, None if mask.shape[-1] == 1 else present)

    def weigh(self, weights: kx.Memory, share: Scalar, value: Tensor, keys: Size) -> kx.Memory:
        columns, at = self.columns(value.shape[-1]), self.matrix(value)
        for d, total in self.matmul(value.shape[-1], keys, lambda d, t: value[*at, t, d], weights):
            columns[d, self.lane] = total * share
        return columns

    def store(self, columns: kx.Memory, result: kx.Memory) -> None:
        lane, rows = (
            kx.lanes(self.tile.lanes),
            kx.scratch([self.tile.lanes, self.tile.lanes], self.tile.dtype),
        )
        for i, d, mask in self.squares(result.shape[-1]):
            for r, row in enumerate(
                _transposed([columns[d + k, i + lane] for k in range(self.tile.lanes)])
            ):
                rows[r, lane] = row
            # A loop, so that an epilogue is compiled once.
            for k in kx.loop(kx.minimum(self.queries - self.first - i, self.tile.lanes)):
                result.write([*self.at, self.first + i + k, d + lane], rows[k, lane], mask)


def _transposed(rows: Sequence[Scalar]) -> list[Scalar]:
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


def _has_enough_queries(op: lect.Operation) -> bool:
    return not sizes.nonnegative(_MIN_QUERIES - 1 - op.result.type.shape[-2])


KERNELS = [lect.Kernel(ops.attention, attention, when=_has_enough_queries)]
