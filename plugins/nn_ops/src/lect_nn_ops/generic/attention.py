"""What the attention kernels of all targets share: which keys a query sees, and their scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_nn_ops.ops.attention import Band, batch_shape, group_size, score_shape
from lect_nn_ops.shapes import broadcast_indices


def suits_kernel(op: lect.Operation) -> bool:
    is_empty = any(0 in x.type.shape for x in op.operands[:3])
    return not is_empty and all(_is_pointwise(region.block) for region in op.regions)


def _is_pointwise(block: lect.Block) -> bool:
    """Whether each score is changed by itself, as it is unless the region was built by hand."""
    scores, shape = {block.arguments[0]}, block.arguments[0].type.shape
    for step in list(block)[:-1]:
        places = [at for at, value in enumerate(step.operands) if value in scores]
        if not all(
            kx.reads_pointwise(step, at) and step.result.type.shape == shape for at in places
        ):
            return False
        scores.update(step.results if places else ())
    return kx.can_inline(block)


def larger(score: Scalar, largest: Scalar) -> Scalar:
    """It may miss a NaN, which the sum of the weights then catches."""
    return kx.where(score > largest, score, largest)


@dataclass(frozen=True)
class Shared:
    """Keys or values, each head of which serves `group` heads of the queries."""

    tensor: Tensor
    group: Size

    def matrix(self, at: Sequence[Any]) -> list[Any]:
        return broadcast_indices(self.tensor.shape[:-2], [*at[:-1], at[-1] // self.group])


class Attention:
    """An op's arguments. Its `batch` has one axis or more, of which the last counts the heads."""

    def __init__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        captures: Sequence[Tensor],
        *,
        scale: float,
        causal: bool,
        window: Size | None,
        zeros_for: str | None,
        score: lect.Region | None = None,
    ) -> None:
        self.query, self.mask, self.scale = query, mask, scale
        self.score, self.captures, self._zeros_for = score, captures, zeros_for
        self.key, self.value = (Shared(x, group_size(query, x)) for x in (key, value))
        self.dtype = query.element_type.carrier.dtype
        self.queries, self.width = query.shape[-2], value.shape[-1]
        self.depth = lect.require_equal(query.shape[-1], key.shape[-1], "the depths differ")
        self.keys = lect.require_equal(key.shape[-2], value.shape[-2], "each key needs a value")
        self.shape = [*batch_shape(query, key, value), self.queries, self.width]
        self.batch = self.shape[:-2] or [1]
        self.score_shape = score_shape(query, key)
        self.band = Band.of(query, key, causal, window)

    @property
    def group(self) -> Size:
        """How many heads of the queries read the same keys and the same values."""
        groups = {
            self.batch[-1] if x.tensor.shape[-3:-2] in ((), (1,)) else x.group
            for x in (self.key, self.value)
        }
        return groups.pop() if len(groups) == 1 else 1

    @property
    def result_type(self) -> lect.ShapedType:
        return self.query.type.with_shape([*self.batch, self.queries, self.width])

    @property
    def lowest(self) -> Any:
        """The largest score so far starts here and not at -inf, as -inf less -inf is NaN."""
        return np.finfo(self.dtype).min

    def query_matrix(self, at: Sequence[Any]) -> list[Any]:
        return broadcast_indices(self.query.shape[:-2], at)

    def keys_seen(self, first: Any, count: Size) -> tuple[Size, Size]:
        """The first key that any of `count` queries from `first` sees, and the number of keys."""
        if self.band is None:
            return 0, self.keys
        position = (first if isinstance(first, Size) else kx.as_size(first)) + self.band.offset
        stop, window = sizes.minimum(position + count, self.keys), self.band.window
        start = 0 if window is None else sizes.maximum(position + 1 - window, 0)
        return start, sizes.maximum(stop - start, 0)

    def normalized(self, sums: Scalar, total: Scalar) -> Scalar:
        """Weighted sums of values over the `total` of their weights. With no keys they are 0."""
        is_zero = kx.maximum(self.keys, 0) == 0
        if self._zeros_for is not None:
            is_zero = total == 0 if self._zeros_for == "hidden" else ~(total > 0)
        return kx.where(is_zero, 0, sums * (1 / total))


class Scorer:
    """Makes scores of products. Vectors run across the keys, or `across_queries`."""

    def __init__(self, op: Attention, across_queries: bool = False) -> None:
        self._op, self._across_queries = op, across_queries
        self._transposed: dict[tuple[lect.Value, int], Tensor] = {}

    def __call__(self, product: Scalar, indices: Sequence[Any], present: Any = None) -> Scalar:
        """The score at `indices`. Lanes that are not `present` lie past the end of their axis."""
        op, score = self._op, product * self._op.scale
        own = [kx.as_size(i) for i in broadcast_indices(op.score_shape, indices)]
        query = own[-2] if self._across_queries and own[-2] != 0 else None
        if op.score is not None:
            captures = [_Operand(x, query, self._transposed) for x in op.captures]
            score = kx.inline_element(op.score.block, [_Given(score), *captures], own, present)
        if op.mask is not None:
            key = broadcast_indices(op.mask.shape, own)
            varies = any(kernel.scalar(i).lanes > 1 for i in key)
            score += _Operand(op.mask, query, self._transposed).read(
                key, present if varies else None
            )
        return kx.where(self._is_visible(*indices[-2:]), score, -math.inf)

    def _is_visible(self, query: Any, key: Any) -> Any:
        """`Band.holds`, in 32 bits where a vector is compared."""
        if (band := self._op.band) is None:
            return True
        age = kx.as_size(query) + band.offset - kx.as_size(key)
        lanes = kernel.scalar(age).lanes
        if lanes == 1:
            return band.holds(kernel.scalar(query), key)
        lane = kx.as_size(kx.lanes(lanes))
        if self._across_queries:
            start, stop = lane - age, lanes if band.window is None else lane - age + band.window
        else:
            start, stop = 0 if band.window is None else age + lane + 1 - band.window, age + lane + 1
        is_before_stop = kx.first_lanes(stop, lanes)
        return is_before_stop if start == 0 else is_before_stop & ~kx.first_lanes(start, lanes)


@dataclass(frozen=True)
class _Given:
    """The scores, of which a formula reads only the one that it changes."""

    score: Scalar

    def read(self, key: Sequence[Size], mask: Scalar | None = None) -> Scalar:
        return self.score


@dataclass(frozen=True)
class _Operand:
    """A mask or a capture. An axis that is read by a vector of queries is made contiguous first."""

    tensor: Tensor
    query: Size | None
    transposed: dict[tuple[lect.Value, int], Tensor]

    def read(self, key: Sequence[Size], mask: Scalar | None = None) -> Scalar:
        tensor, key = self.tensor, list(key)
        axis = key.index(self.query) if self.query in key else tensor.ndim
        if sizes.product(tensor.shape[axis + 1 :]) != 1:
            # Transposing once is far cheaper than gathering in every head.
            if (tensor.value, axis) not in self.transposed:
                order = [*range(axis), *range(axis + 1, tensor.ndim), axis]
                self.transposed[tensor.value, axis] = kx.materialize(tensor.transpose(*order))
            tensor = self.transposed[tensor.value, axis]
            key.append(key.pop(axis))
        return kx.memory(tensor).read(key, mask)
