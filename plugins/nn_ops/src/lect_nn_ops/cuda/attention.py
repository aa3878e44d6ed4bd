"""Attention as one kernel, by an online softmax over tiles of keys in shared memory.

A block takes a tile of rows. A row is one query of one head, and the heads that share their keys
lie together, so each key is loaded once for all of them. The block's threads form a grid: each
keeps the sums of a few rows, at every sixteenth key or column, in registers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lect
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div, pinned
from lect_nn_ops.generic.attention import Attention, Scorer, Shared, larger, suits_kernel
from lect_nn_ops.ops import attention as ops

_ACROSS = 16  # The threads that share a row. They are in one warp.
_KEYS = 32
_WIDEST = 256
_TILE_BYTES = 16 << 10  # Of the queries. With those of keys and weights it fits shared memory.


class _Block:
    """The work of one thread of a block."""

    def __init__(self, op: Attention, height: int, threads: int, indices: Sequence[Scalar]) -> None:
        *self._batch, self._shared_head, tile, self._thread = indices
        self._op, self._height, self._threads, self._first = op, height, threads, tile * height
        self._across, down = self._thread % _ACROSS, self._thread // _ACROSS
        self._rows = [down + r for r in range(0, height, threads // _ACROSS)]
        self._at = [*self._batch, self._shared_head * op.group]
        # An odd stride puts the rows of a tile in different banks.
        self._queries = kx.scratch([height, op.depth | 1], op.dtype, shared=True)  # type: ignore[operator]
        self._tile = kx.scratch([_KEYS, max(op.depth, op.width) | 1], op.dtype, shared=True)  # type: ignore[operator]
        self._weights = kx.scratch([height, _KEYS + 1], op.dtype, shared=True)

    def attend(self, result: kx.Memory) -> None:
        op, rows = self._op, self._rows
        columns = [self._across + c for c in range(0, int(op.width), _ACROSS)]
        largest, totals = ([kx.Variable(x, op.dtype) for _ in rows] for x in (op.lowest, 0))
        sums = [[kx.Variable(0, op.dtype) for _ in columns] for _ in rows]
        self._fill(self._queries, op.depth, self._query)
        group = sizes.maximum(op.group, 1)
        queries = self._height if group == 1 else self._height // group + 2
        first_key, keys = map(pinned, op.keys_seen(self._first // group, queries))
        for number in kx.loop(ceil_div(keys, _KEYS)):
            start = first_key + kx.as_size(number) * _KEYS
            count = pinned(sizes.minimum(first_key + keys - start, _KEYS))
            self._load(op.key, start, count)
            for r, scores in enumerate(self._scores(start, count)):
                fading = self._weigh(rows[r], scores, largest[r], totals[r])
                for total in sums[r]:
                    total.value *= fading
            self._load(op.value, start, count)
            for k in kx.loop(count):
                values = [self._tile[k, kx.minimum(c, op.width - 1)] for c in columns]
                for row, line in zip(rows, sums, strict=True):
                    weight = self._weights[row, k]
                    for total, value in zip(line, values, strict=True):
                        total.value += weight * value
        for row, line, own in zip(rows, sums, totals, strict=True):
            whole = _across_row(np.add, own.value)
            for column, total in zip(columns, line, strict=True):
                for _ in kx.when((self._first + row < op.group * op.queries) & (column < op.width)):
                    result[*self._place(row), column] = op.normalized(total.value, whole)

    def _place(self, row: Any) -> list[Any]:
        """The indices of a row's query. Rows past the end repeat the last."""
        op = self._op
        row = pinned(kx.minimum(self._first + row, op.group * op.queries - 1))
        return [*self._batch, self._at[-1] + row % op.group, row // op.group]

    def _query(self, row: Scalar, column: Scalar) -> Scalar:
        *at, query = self._place(row)
        return self._op.query[*self._op.query_matrix(at), query, column]  # type: ignore[no-any-return]

    def _fill(self, tile: kx.Memory, width: Size, element: Callable[[Any, Any], Scalar]) -> None:
        count = tile.shape[0] * width
        for turn in kx.loop(ceil_div(count, self._threads)):
            at = turn * self._threads + self._thread
            for _ in kx.when(at < count):
                tile[at // width, at % width] = element(at // width, at % width)

    def _load(self, shared: Shared, start: Size, count: Size) -> None:
        tensor, matrix = shared.tensor, shared.matrix(self._at)

        def element(row: Scalar, column: Scalar) -> Any:
            return tensor[*matrix, start + kx.minimum(row, count - 1), column]

        kx.intrinsic("barrier")
        self._fill(self._tile, tensor.shape[-1], element)
        kx.intrinsic("barrier")

    def _scores(self, start: Size, count: Size) -> list[list[Scalar]]:
        op, scorer = self._op, Scorer(self._op)
        keys = [self._across + k for k in range(0, _KEYS, _ACROSS)]
        products = [[kx.Variable(0, op.dtype) for _ in keys] for _ in self._rows]
        for d in kx.loop(op.depth):
            elements = [self._tile[k, d] for k in keys]
            for row, line in zip(self._rows, products, strict=True):
                query = self._queries[row, d]
                for product, element in zip(line, elements, strict=True):
                    product.value += query * element

        def score(product: kx.Variable, row: Scalar, k: Scalar) -> Scalar:
            indices = [*self._place(row), start + kx.minimum(k, count - 1)]
            return kx.where(k < count, scorer(product.value, indices), -math.inf)

        return [
            [score(product, row, k) for product, k in zip(line, keys, strict=True)]
            for row, line in zip(self._rows, products, strict=True)
        ]

    def _weigh(
        self, row: Scalar, scores: Sequence[Scalar], largest: kx.Variable, total: kx.Variable
    ) -> Any:
        """Stores the weights of a row's scores, and gives the factor for its earlier sums."""
        before = largest.value
        own = functools.reduce(lambda peak, score: larger(score, peak), scores, before)
        largest.value = peak = _across_row(larger, own)
        fading = np.exp(before - peak)
        total.value *= fading
        for k, score in enumerate(scores):
            self._weights[row, self._across + k * _ACROSS] = weight = np.exp(score - peak)
            total.value += weight
        return fading


def _across_row(combine: Callable[[Any, Any], Any], value: Scalar) -> Scalar:
    for bit in range(_ACROSS.bit_length() - 1):
        other = kx.intrinsic("exchange", value, np.int32(1 << bit), dtype=value.dtype)
        value = combine(value, other)
    return value


@lect.traced
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    captures: Sequence[Tensor],
    *,
    context: kx.LoweringContext,
    **attributes: Any,
) -> Tensor:
    op, threads = Attention(query, key, value, mask, captures, **attributes), context.machine.block
    rows, down = op.group * op.queries, threads // _ACROSS
    most = min(_TILE_BYTES // (int(op.depth) * op.dtype.itemsize * down), 4)
    height = down * max(min(most, ceil_div(rows, down)) if isinstance(rows, int) else most, 1)
    heads = op.batch[-1] // sizes.maximum(op.group, 1)
    return kx.launch(
        lambda result, *indices: _Block(op, height, threads, indices).attend(result),
        op.result_type,
        tasks=[*op.batch[:-1], heads, ceil_div(rows, height), threads],
        work=sizes.product([*op.batch, op.queries, op.keys, op.depth + op.width]),
    ).reshape(op.shape)


def _suits(op: lect.Operation) -> bool:
    """The sums are registers, so their number must be known."""
    widths = [x.type.shape[-1] for x in op.operands[:3]]
    return all(isinstance(n, int) and 0 < n <= _WIDEST for n in widths) and suits_kernel(op)


KERNELS = [lect.Kernel(ops.attention, attention, when=_suits)]
