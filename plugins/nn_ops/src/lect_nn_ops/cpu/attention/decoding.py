"""Attention for a few queries over a long cache, whose speed is that of memory.

The keys are split into chunks, so that there are tasks for all threads however few the heads are.
A task reads one chunk once, for all the heads of the queries that share it, and its vectors run
along the depth and across the keys. A second kernel joins the chunks' partial softmaxes.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from lect import Size, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import (
    CACHE_LINE,
    Tile,
    ceil_div,
    even_split,
    pinned,
    read_widened,
    tail_mask,
)
from lect_nn_ops.cpu.exponential import exp_or_zero
from lect_nn_ops.generic.attention import Attention, Scorer, Shared, larger

_KEYS_A_CHUNK = 64
_HEADS_AT_ONCE = 4
_BYTES_A_CYCLE = 8


class Decoding:
    """`is_taken` is a size, 1 or 0. At 0 the first kernel has no tasks and no results."""

    def __init__(self, op: Attention, tile: Tile, is_taken: Size) -> None:
        self._op, self._scorer, self._group = op, Scorer(op), op.group
        heads = even_split(self._group, _HEADS_AT_ONCE)
        self._tile = dataclasses.replace(
            tile, height=heads, vectors=min(tile.machine.vector_registers // 8, tile.lanes)
        )
        self._start, self._count = op.keys_seen(0, op.queries)
        self._chunks = ceil_div(self._count, _KEYS_A_CHUNK) * is_taken
        tasks = [*op.batch[:-1], op.batch[-1] // sizes.maximum(self._group, 1), self._chunks]
        # For each chunk: the weighted sum of its values, its largest score, and its weights' sum.
        shape = [*op.batch, op.queries, self._chunks, op.width + 2]
        row_bytes = (op.depth + op.width) * op.dtype.itemsize
        self._partials = kx.launch(
            self._attend_to_chunk,
            op.query.ir_context.foundation.tensor_type(shape, op.dtype),
            tasks=tasks,
            work=sizes.product([*tasks, _KEYS_A_CHUNK, op.queries, row_bytes]) // _BYTES_A_CYCLE,
        )

    def attend(self, at: Sequence[Scalar], first: Scalar, result: kx.Memory) -> None:
        """Joins the chunks, for all queries of the matrices at `at`."""
        op, partials, lanes = self._op, kx.memory(self._partials), self._tile.lanes
        weights = kx.scratch([self._chunks], op.dtype)
        for i in kx.loop(op.queries):
            largest, total = kx.Variable(op.lowest, op.dtype), kx.Variable(0, op.dtype)
            for c in kx.loop(self._chunks):
                largest.value = larger(partials[*at, i, c, op.width], largest.value)
            for c in kx.loop(self._chunks):
                weights[c] = w = exp_or_zero(partials[*at, i, c, op.width] - largest.value)
                total.value += w * partials[*at, i, c, op.width + 1]
            for d, mask in _masked_vectors(op.width, lanes):
                sums = kx.Variable(0, op.dtype, lanes)
                for c in kx.loop(self._chunks):
                    sums.value += weights[c] * partials.read([*at, i, c, d], mask)
                result.write([*at, i, d], op.normalized(sums.value, total.value), mask)

    def _attend_to_chunk(self, partials: kx.Memory, *indices: Scalar) -> None:
        op, (*batch, shared_head, chunk) = self._op, indices
        at, done = [*batch, shared_head * self._group], kx.as_size(chunk) * _KEYS_A_CHUNK
        start = pinned(self._start + done)
        count = pinned(sizes.minimum(self._count - done, _KEYS_A_CHUNK))
        scores = kx.scratch([self._group, _KEYS_A_CHUNK], op.dtype)
        for i in kx.loop(op.queries):
            self._score(scores, at, i, start, count)
            for h in kx.loop(self._group):
                for k, statistic in enumerate(self._weigh(scores, h, count)):
                    partials[*batch, at[-1] + h, i, chunk, op.width + k] = statistic
            for head, d, mask, total in self._add_values(scores, at, start, count):
                partials.write([*batch, at[-1] + head, i, chunk, d], total, mask)

    def _heads(self) -> Iterator[list[Size]]:
        for t in kx.loop(ceil_div(self._group, self._tile.height)):
            yield from self._tile.rows(t * self._tile.height, self._group)

    def _score(
        self, scores: kx.Memory, at: Sequence[Any], i: Scalar, start: Size, count: Size
    ) -> None:
        """Whole vectors of scores, which are -inf past the last key."""
        tile, lane = self._tile, kx.lanes(self._tile.lanes)
        for t in kx.loop(ceil_div(count, tile.lanes)):
            first = t * tile.lanes
            present = kx.first_lanes(count - first, tile.lanes)
            keys = [pinned(start + kx.minimum(first + k, count - 1)) for k in range(tile.lanes)]
            for heads in self._heads():
                runs = [keys[k : k + tile.vectors] for k in range(0, tile.lanes, tile.vectors)]
                parts = [self._products(at, heads, i, run) for run in runs]
                for h, *sums in zip(heads, *parts, strict=True):
                    indices = [*at[:-1], at[-1] + h, i, start + first + lane]
                    score = self._scorer(_add_neighbours(sums), indices, present)
                    scores[h, first + lane] = kx.where(present, score, -math.inf)

    def _products(
        self, at: Sequence[Any], heads: Sequence[Size], i: Scalar, keys: Sequence[Size]
    ) -> list[Scalar]:
        """For each head, one register in which each key has an equal run of partial sums."""
        op, tile = self._op, self._tile

        def query(head: Size, step: Any) -> Scalar:
            matrix = op.query_matrix([*at[:-1], at[-1] + head])
            vector = kx.memory(op.query).read([*matrix, i, step[0]], step[1]).astype(op.dtype)
            return kx.shuffle([vector] * len(keys), range(tile.width))

        def key(step: Any) -> Scalar:
            vectors = [self._read(op.key, at, j, *step) for j in keys]
            return kx.shuffle(vectors, range(tile.width))

        for j in keys:  # Memory stays busy: these values now, and with them the next keys.
            self._prefetch(op.value, at, j)
        steps = ([step] for step in kx.vectors(op.depth, tile.lanes))
        registers = [range(k, k + tile.lanes) for k in range(0, tile.width, tile.lanes)]
        return [
            _add_neighbours([kx.shuffle([sums], register) for register in registers])
            for sums in tile.contract(heads, steps, query, key)
        ]

    def _weigh(self, scores: kx.Memory, head: Scalar, count: Size) -> tuple[Scalar, Scalar]:
        """Turns a head's scores into weights, and gives the largest score and the weights' sum."""
        op, lanes = self._op, self._tile.lanes
        largest, total = (kx.Variable(x, op.dtype, lanes) for x in (op.lowest, 0))
        for j, _ in _masked_vectors(count, lanes):
            largest.value = larger(scores[head, j], largest.value)
        peak = kx.fold("max", largest.value)
        for j, _ in _masked_vectors(count, lanes):
            scores[head, j] = w = exp_or_zero(scores[head, j] - peak)
            total.value += w
        return peak, kx.fold("add", total.value)

    def _add_values(
        self, weights: kx.Memory, at: Sequence[Any], start: Size, count: Size
    ) -> Iterator[tuple[Size, Scalar, Scalar | None, Scalar]]:
        """Each head, a vector of columns with its mask, and the weighted sums there."""
        op, tile = self._op, self._tile
        if isinstance(op.width, int) and 0 < op.width <= tile.width // 2:
            tile = dataclasses.replace(tile, vectors=1 if op.width <= tile.lanes else 2)
        for d, mask in _masked_vectors(op.width, tile.width):

            def value(t: Scalar, d: Scalar = d, mask: Scalar | None = mask) -> Scalar:
                self._prefetch(op.key, at, start + _KEYS_A_CHUNK + t)
                return self._read(op.value, at, start + t, d, mask)

            for heads in self._heads():
                sums = tile.contract(heads, count, lambda h, t: weights[h, t], value)
                for head, total in zip(heads, sums, strict=True):
                    yield head, d, mask, total

    def _read(
        self, shared: Shared, at: Sequence[Any], row: Any, column: Scalar, mask: Scalar | None
    ) -> Scalar:
        key = [*shared.matrix(at), row, column]
        return read_widened(shared.tensor, key, mask, self._tile.machine)

    def _prefetch(self, shared: Shared, at: Sequence[Any], row: Any) -> None:
        tensor = shared.tensor
        for column in range(0, kx.typical(tensor.shape[-1]), CACHE_LINE // tensor.dtype.itemsize):
            kx.memory(tensor).prefetch([*shared.matrix(at), row, column], level=2)


def _masked_vectors(extent: Size, width: int) -> Iterator[tuple[Scalar, Scalar | None]]:
    """Like `kx.vectors`, but its body is traced once."""
    for t in kx.loop(ceil_div(extent, width)):
        yield t * width + kx.lanes(width), tail_mask(t * width, extent, width)


def _add_neighbours(vectors: Sequence[Scalar]) -> Scalar:
    """Of n vectors end to end, where n is a power of two, the sums of each n neighbouring lanes."""
    while len(vectors) > 1:
        lanes = 2 * vectors[0].lanes
        vectors = [
            kx.shuffle(pair, range(0, lanes, 2)) + kx.shuffle(pair, range(1, lanes, 2))
            for pair in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]
