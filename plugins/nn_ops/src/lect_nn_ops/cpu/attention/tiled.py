"""Attention for many queries, by an online softmax over blocks of keys that fit the cache.

A task takes one block of queries, and its vectors run across them. The softmax then needs no
step across lanes, and keys and values are read one number at a time, wherever they lie, with no
packing. Only the queries and the results are transposed, in registers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lect import Size, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import Tile, ceil_div, even_split, pinned, read_widened
from lect_nn_ops.cpu.exponential import exp_or_zero
from lect_nn_ops.generic.attention import Attention, Scorer, Shared, larger

_KEYS_A_BLOCK = 128


class Tiled:
    """Its scratch memory holds columns: one lane for each query of the block."""

    def __init__(self, op: Attention, tile: Tile) -> None:
        self._op, self._tile, self._scorer = op, tile, Scorer(op, across_queries=True)
        tiles = even_split(ceil_div(op.keys, tile.height), _KEYS_A_BLOCK // tile.height)
        self._block = tiles * tile.height

    def attend(self, at: Sequence[Scalar], first: Scalar, result: kx.Memory) -> None:
        """Writes the results of the queries from `first`, of the matrices at `at`."""
        op, tile, lane = self._op, self._tile, kx.lanes(self._tile.width)
        queries = self._load_queries(at, first)
        # Blocks take the two halves in turns, since a tile may compute a row twice.
        sums = kx.scratch([2, ceil_div(op.width, tile.lanes) * tile.lanes, tile.width], op.dtype)
        scores = kx.scratch([self._block, tile.width], op.dtype)
        largest, total = (kx.Variable(x, op.dtype, tile.width) for x in (op.lowest, 0))
        present = kx.first_lanes(op.queries - first, tile.width)
        first_key, keys = map(pinned, op.keys_seen(first, tile.width))
        blocks = sizes.maximum(ceil_div(keys, self._block), 1)
        for number in kx.loop(blocks):
            done, half = kx.as_size(number) * self._block, pinned((blocks - 1 - number) % 2)
            is_whole = isinstance(keys, int) and keys > 0 and keys % self._block == 0
            start = first_key + done
            count = self._block if is_whole else sizes.minimum(keys - done, self._block)
            before = largest.value
            key = self._rows(op.key, at, start, count)
            for t, product in self._matmul(count, op.depth, key, queries):
                score = self._scorer(product, [*at, first + lane, start + t], present)
                scores[t, lane], largest.value = score, larger(score, largest.value)
            fading, added = (
                exp_or_zero(before - largest.value),
                kx.Variable(0, op.dtype, tile.width),
            )
            for k in kx.loop(count):
                scores[k, lane] = w = exp_or_zero(scores[k, lane] - largest.value)
                added.value += w
            total.value = total.value * fading + added.value
            value = self._rows(op.value, at, start, count)
            for d, part in self._matmul(op.width, count, _swapped(value), scores):
                earlier = kx.where(number > 0, sums[1 - half, d, lane], 0)
                sums[half, d, lane] = earlier * fading + part
        self._store(sums, total.value, at, first, result)

    def _rows(
        self, shared: Shared, at: Sequence[Scalar], start: Size, count: Size
    ) -> Callable[[Any, Any], Scalar]:
        """Reads a block of keys or values. Narrow ones are widened first, a vector at a time."""
        tensor, matrix = shared.tensor, shared.matrix(at)
        if tensor.dtype == self._op.dtype:
            return lambda t, d: tensor[*matrix, start + t, d]
        lanes, depth = self._tile.lanes, tensor.shape[-1]
        wide = kx.scratch([self._block, ceil_div(depth, lanes) * lanes], self._op.dtype)
        for t in kx.loop(count):
            for d, mask in kx.vectors(depth, lanes):
                wide[t, d] = read_widened(tensor, [*matrix, start + t, d], mask, self._tile.machine)
        return lambda t, d: wide[t, d]

    def _matmul(
        self, count: Size, depth: Size, lhs: Callable[[Size, Scalar], Scalar], rhs: kx.Memory
    ) -> Iterator[tuple[Size, Scalar]]:
        """Each row's index and its sum over k of `lhs(row, k) * rhs[k]`. A row may come twice."""
        tile, lane = self._tile, kx.lanes(self._tile.width)
        for t in kx.loop(ceil_div(count, tile.height)):
            for rows in tile.rows(t * tile.height, count):
                sums = tile.contract(rows, depth, lhs, lambda k: rhs[k, lane])
                yield from zip(rows, sums, strict=True)

    def _squares(self, columns: Size) -> Iterator[tuple[Scalar, Scalar, Scalar]]:
        """Where each square of queries by columns starts, and the mask of its columns."""
        lanes = self._tile.lanes
        for across in kx.loop(self._tile.vectors):
            for down in kx.loop(ceil_div(columns, lanes)):
                yield across * lanes, down * lanes, kx.first_lanes(columns - down * lanes, lanes)

    def _load_queries(self, at: Sequence[Scalar], first: Scalar) -> kx.Memory:
        op, lanes = self._op, self._tile.lanes
        columns = kx.scratch([ceil_div(op.depth, lanes) * lanes, self._tile.width], op.dtype)
        lane, query = kx.lanes(lanes), kx.memory(op.query)
        for i, d, mask in self._squares(op.depth):
            rows = [kx.minimum(first + i + r, op.queries - 1) for r in range(lanes)]
            square = [query.read([*op.query_matrix(at), r, d + lane], mask) for r in rows]
            for k, column in enumerate(_transposed(square)):
                columns[d + k, i + lane] = column
        return columns

    def _store(
        self, sums: kx.Memory, total: Scalar, at: Sequence[Scalar], first: Scalar, result: kx.Memory
    ) -> None:
        op, tile, lane = self._op, self._tile, kx.lanes(self._tile.lanes)
        rows, totals = kx.scratch([tile.lanes] * 2, op.dtype), kx.scratch([tile.width], op.dtype)
        totals[kx.lanes(tile.width)] = total
        for i, d, mask in self._squares(op.width):
            total = totals[i + lane]
            square = [op.normalized(sums[0, d + k, i + lane], total) for k in range(tile.lanes)]
            for r, row in enumerate(_transposed(square)):
                rows[r, lane] = row
            # A loop, so that an epilogue is compiled once.
            for k in kx.loop(kx.minimum(op.queries - first - i, tile.lanes)):
                result.write([*at, first + i + k, d + lane], rows[k, lane], mask)


def _swapped(read: Callable[[Any, Any], Scalar]) -> Callable[[Any, Any], Scalar]:
    return lambda column, row: read(row, column)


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
