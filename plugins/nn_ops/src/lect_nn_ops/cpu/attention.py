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
from lect_nn_ops.cpu.tiles import Tile, ceil_div, cycles, transposed
from lect_nn_ops.ops import attention as ops
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.shapes import broadcast_indices, broadcast_shapes

_FEWEST_QUERIES = 8  # With fewer, most lanes would idle, and two matmuls are faster.


@lect.traced
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    visible: Tensor | None = None,
    *,
    scale: float,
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
    side = kx.machine().vector_bytes // query.dtype.itemsize
    tile = Tile.of(2, query.dtype)

    def task(result: kx.Memory, *indices: Scalar) -> None:
        *at, number = indices
        block = _Block(tile, side, at, number * tile.width, queries)
        scores, largest = block.scores(block.load_queries(query, depth), key, mask, visible, scale)
        total = kx.Variable(0, tile.dtype, tile.width)
        for t in kx.loop(keys):
            weight = scores[t, block.lane] = np.exp(scores[t, block.lane] - largest)
            total.value += weight
        share = kx.where(kx.maximum(keys, 0) > 0, 1 / total.value, 0)
        block.store(block.weigh(scores, share, value, keys), result)

    products = sizes.product([*batch, queries, keys, depth + value.shape[-1] + 16])
    result = kx.launch(
        task,
        query.type.with_shape([*batch, queries, value.shape[-1]]),
        tasks=[*batch, ceil_div(queries, tile.width)],
        work=cycles(products, tile.dtype),
    )
    return result.astype(element)  # type: ignore[no-any-return]


def _mask_shape(mask: Tensor, batch: Sequence[Size], queries: Size, keys: Size) -> list[Size]:
    """The mask's own shape, at full rank, with sizes that the kernel's loops stay within."""
    own = [1] * (len(batch) + 2 - mask.ndim) + list(mask.shape)
    return [1 if n == 1 else full for n, full in zip(own, [*batch, queries, keys], strict=True)]


@dataclass
class _Block:
    """The queries from `first`, of the matrices at `at`. Scratch holds one lane for each."""

    tile: Tile
    side: int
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
        for across in kx.loop(self.tile.width // self.side):
            for down in kx.loop(ceil_div(columns, self.side)):
                mask = kx.first_lanes(columns - down * self.side, self.side)
                yield across * self.side, down * self.side, mask

    def columns(self, count: Size) -> kx.Memory:
        return kx.scratch(
            [ceil_div(count, self.side) * self.side, self.tile.width], self.tile.dtype
        )

    def products(
        self, rows: Size, depth: Size, left: Callable[[Scalar, Scalar], Scalar], right: kx.Memory
    ) -> Iterator[tuple[Scalar, Scalar]]:
        """Each row's index and its sum over k of `left(row, k) * right[k]`. The last may repeat."""
        for t in kx.loop(ceil_div(rows, self.tile.height)):
            indices = [
                kx.minimum(t * self.tile.height + r, rows - 1) for r in range(self.tile.height)
            ]
            sums = self.tile.zeros(self.tile.height)
            for run in self.tile.runs(depth, self.tile.height):
                for k in run:
                    self.tile.accumulate(sums, [left(r, k) for r in indices], right[k, self.lane])
            yield from ((row, total.value) for row, total in zip(indices, sums, strict=True))

    def load_queries(self, query: Tensor, depth: Size) -> kx.Memory:
        columns, lane = self.columns(depth), kx.lanes(self.side)
        for i, d, mask in self.squares(depth):
            rows = [kx.minimum(self.first + i + r, self.queries - 1) for r in range(self.side)]
            square = [kx.memory(query).read([*self.matrix(query), r, d + lane], mask) for r in rows]
            for k, column in enumerate(transposed(square)):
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
        for t, product in self.products(keys, depth, lambda t, d: key[(*at, t, d)], columns):
            score = product * scale + self.bias(mask, t)
            if visible is not None:
                score = kx.where(self.bias(visible, t), score, -np.inf)
            scores[t, self.lane] = score
            largest.value = kx.where(score > largest.value, score, largest.value)
        return scores, largest.value

    def bias(self, mask: Tensor | None, key: Scalar) -> Any:
        if mask is None:
            return -0.0
        indices = broadcast_indices(mask.shape, [*self.at, key, self.first + self.lane])
        present = kx.first_lanes(self.queries - self.first, self.tile.width)
        return kx.memory(mask).read(indices, None if mask.shape[-1] == 1 else present)

    def weigh(self, weights: kx.Memory, share: Scalar, value: Tensor, keys: Size) -> kx.Memory:
        columns, at = self.columns(value.shape[-1]), self.matrix(value)
        for d, total in self.products(
            value.shape[-1], keys, lambda d, t: value[(*at, t, d)], weights
        ):
            columns[d, self.lane] = total * share
        return columns

    def store(self, columns: kx.Memory, result: kx.Memory) -> None:
        lane, rows = kx.lanes(self.side), kx.scratch([self.side, self.side], self.tile.dtype)
        for i, d, mask in self.squares(result.shape[-1]):
            for r, row in enumerate(
                transposed([columns[d + k, i + lane] for k in range(self.side)])
            ):
                rows[r, lane] = row
            # A loop, so that an epilogue is compiled once.
            for k in kx.loop(kx.minimum(self.queries - self.first - i, self.side)):
                result.write([*self.at, self.first + i + k, d + lane], rows[k, lane], mask)


def _has_enough_queries(op: lect.Operation) -> bool:
    return not sizes.nonnegative(_FEWEST_QUERIES - 1 - op.result.type.shape[-2])


KERNELS = [lect.Kernel(ops.attention, attention, when=_has_enough_queries)]
