"""The gradient of attention, a block of queries at a time, so that its memory stays linear.

Each block computes its weights again.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import Operation, Size, Tensor, Value, sizes
from lect.sizes import Index
from lect_autodiff.reads import on_scalars
from lect_autodiff.tape import RECORDERS, Cotangents, Tape, clone, summed_to, zeros_like
from lect_kernel import Scalar
from lect_kernel.experimental import reads_pointwise
from lect_kernel.targets import Emitter

_QUERIES_A_BLOCK = 128


class _Backward:
    def __init__(self, op: Operation) -> None:
        query, key, value, mask, self._captures = nn.attention.arguments(
            op, [*map(Tensor, op.operands)]
        )
        self._operands, self._attributes = [query, key, value, mask], nn.attention.keywords(op)
        self._score = op.regions[0].block if op.regions else None
        self._element, self._batch = query.element_type.carrier, op.result.type.shape[:-2]
        self._queries, self._keys = query.shape[-2], key.shape[-2]
        self._block = sizes.minimum(self._queries, _QUERIES_A_BLOCK)
        self._query, self._key, self._value = map(self._spread, (query, key, value))
        self._mask = (
            mask if mask is None else self._wide(mask).reshape(*[1] * (2 - mask.ndim), *mask.shape)
        )

    def _wide(self, x: Tensor) -> Tensor:
        return x.astype(self._element)

    def _grouped(self, x: Tensor) -> list[Size]:
        """Its leading axes, and how many heads of the queries share each of its own."""
        heads = x.shape[-3] if x.ndim > 2 else 1
        is_shared = heads != 1 and self._batch[-1] // heads * heads == self._batch[-1]
        return [*x.shape[:-2], self._batch[-1] // heads if is_shared else 1]

    def _spread(self, x: Tensor) -> Tensor:
        *batch, group = self._grouped(x)
        if group == 1:
            return self._wide(x)
        copies = nn.broadcast_to(
            self._wide(x)[..., None, :, :], shape=[*batch, group, *x.shape[-2:]]
        )
        return copies.reshape(*batch[:-1], batch[-1] * group, *x.shape[-2:])

    def _gathered(self, total: Tensor, x: Tensor) -> Tensor:
        *batch, group = self._grouped(x)
        return (
            total
            if group == 1
            else nn.reduce_sum(total.reshape(*batch, group, *x.shape[-2:]), axes=[-3])
        )

    def run(self, g: Tensor, needs_mask: bool) -> Cotangents:
        mask = self._mask if needs_mask else None
        by_rows = mask is not None and mask.shape[-2] != 1
        summed = [self._key, self._value, *([mask] if mask is not None and not by_rows else [])]

        def step(totals: list[Tensor], number: Tensor) -> Any:
            of_query, *terms, of_scores = self._of_block(self._wide(g), number * self._block)
            pairs = zip(totals, [*terms, of_scores], strict=False)
            rows = [of_query, *([of_scores] if by_rows else [])]
            return [total + summed_to(term, total) for total, term in pairs], rows

        count = (self._queries + _QUERIES_A_BLOCK - 1) // _QUERIES_A_BLOCK
        scanned: Any = nn.scan(step, [*map(zeros_like, summed)], nn.iota(count=count))
        totals, stacks = list(scanned[0]), scanned[1]
        of_query, *of_mask = [*map(self._joined, stacks), *totals[2:]]
        of_shared = map(self._gathered, totals, self._operands[1:3])
        absent = [None] * (self._mask is not None and not needs_mask)
        return [of_query, *of_shared, *of_mask, *absent, *[None] * len(self._captures)]

    def _joined(self, stack: Any) -> Any:
        count, *batch, block, width = stack.shape
        rows = stack.transpose(*range(1, stack.ndim - 2), 0, -2, -1).reshape(
            *batch, count * block, width
        )
        shape = [*batch, self._queries, width]
        return nn.slice_(rows, starts=[0] * len(shape), shape=shape, steps=[1] * len(shape))

    def _of_block(self, g: Tensor, first: Tensor) -> tuple[Tensor, ...]:
        """A block's cotangents: of its queries, of the keys, of the values and of its scores."""
        numbers = first + nn.iota(count=self._block)
        rows = nn.minimum(numbers, self._queries - 1)  # The last block repeats the last query.
        own = functools.partial(self._own, rows=rows)
        query, scale = own(self._query), self._attributes["scale"]
        scores, slope = self._changed(query @ self._key.mT * scale, rows)
        scores = scores if self._mask is None else scores + own(self._mask)
        if self._attributes["causal"] or self._attributes["window"] is not None:
            age = rows[:, None] + (self._keys - self._queries) - nn.iota(count=self._keys)
            window = self._attributes["window"]
            scores = nn.select(
                age >= 0 if window is None else (age >= 0) & (age < window), scores, -math.inf
            )
        weights = nn.softmax(scores)
        if self._attributes["zeros_for"]:
            weights = nn.select(weights == weights, weights, 0)
        g = nn.select((numbers < self._queries)[:, None], own(g), 0)
        of_weights = nn.select(weights == 0, 0, g @ self._value.mT)
        of_scores = weights * (
            of_weights - nn.reduce_sum(of_weights * weights, axes=[-1], keepdims=True)
        )
        of_product = (
            of_scores if slope is None else nn.select(weights == 0, 0, of_scores * slope)
        ) * scale
        return of_product @ self._key, of_product.mT @ query, weights.mT @ g, of_scores

    def _changed(self, scores: Tensor, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        """A block's scores after `score`, and their derivatives."""
        if self._score is None:
            return scores, None
        tape, block = Tape(), self._score
        shape = [*block.arguments[0].type.shape[:-2], self._block, self._keys]
        source = tape.source(scores.reshape(shape))
        (changed,) = tape.call(lambda x: self._score_on_rows(block, x, rows), source)
        found = tape.backward([changed.value], [lect.constant(1, self._element)])
        return changed, found.get(source.value, zeros_like(source))

    def _own(self, x: Tensor, rows: Tensor) -> Tensor:
        is_shared = x.ndim < 2 or x.shape[-2] == 1 != self._queries
        return x if is_shared else nn.gather(x, rows, axis=-2)

    def _score_on_rows(self, score: lect.Block, scores: Tensor, rows: Tensor) -> Tensor:
        """The ops that depend on the scores, for a block's rows alone."""
        whole = dict(zip(score.arguments[1:], (x.value for x in self._captures), strict=True))
        derived: dict[Value, Tensor] = {score.arguments[0]: scores}
        *ops, end = score
        for op in ops:
            if derived.keys().isdisjoint(op.operands):
                whole.update(zip(op.results, clone(op, whole).results, strict=True))
                continue
            operands = [
                derived[x] if x in derived else Tensor(whole.get(x, x)) for x in op.operands
            ]
            if op.regions:
                derived[op.result] = _formula_on_rows(op, operands, derived, rows, scores.shape)
                continue
            definition: Any = op.definition
            pairs = zip(op.operands, operands, strict=True)
            narrow = [x if value in derived else self._own(x, rows) for value, x in pairs]
            derived[op.result] = definition(
                *definition.arguments(op, narrow), **definition.keywords(op)
            )
        (result,) = end.operands
        return derived[result] if result in derived else self._own(Tensor(whole[result]), rows)


def _formula_on_rows(
    op: Operation,
    operands: Sequence[Tensor],
    derived: Container[Value],
    rows: Tensor,
    shape: Sequence[Size],
) -> Tensor:
    block = op.regions[0].block

    def element(*at: Any) -> Any:
        indices = {Index("", axis): i for axis, i in enumerate([*at[:-2], rows[at[-2]], at[-1]])}
        values: dict[Value, Value] = {}
        *ops, end = block
        for inner in ops:
            if inner.name == "kernel.index":
                result = on_scalars(inner.attribute("size"), indices)
            elif inner.name == "kernel.load":
                position = block.arguments.index(inner.operands[0])
                computed = (Scalar(values[x]) for x in inner.operands[1:])
                key = [
                    next(computed) if k is None else on_scalars(k, indices)
                    for k in inner.attribute("indices")
                ]
                x = operands[position]
                result = x[at] if op.operands[position] in derived else kernel.padded(x)[*key]
            else:
                used, types = [values[x] for x in inner.operands], [inner.result.type]
                copy = Emitter.current().emit(inner.definition, used, types, inner.attributes)
                result = Scalar(copy.result)
            values[inner.result] = result.value
        return Scalar(values[end.operands[0]])

    return kernel.compute(shape, element, dtype=op.result.type.element_type)


def _is_pointwise(score: lect.Block) -> bool:
    """Whether each changed score depends on no other than its own."""
    derived = {score.arguments[0]}
    for op in list(score)[:-1]:
        used = [at for at, value in enumerate(op.operands) if value in derived]
        reduces = any(inner.regions for region in op.regions for inner in region.block)
        if used and (reduces or not all(reads_pointwise(op, at) for at in used)):
            return False
        derived.update(op.results if used else ())
    return True


def _attention(tape: Tape, op: Operation, values: Mapping[Value, Value]) -> Sequence[Value]:
    copy = clone(op, values)
    *_, mask, captures = nn.attention.arguments(copy, copy.operands)

    def pullback(given: Cotangents) -> Cotangents:
        if not tape.active.isdisjoint(captures) or not all(
            _is_pointwise(r.block) for r in copy.regions
        ):
            return tape.by_body(copy, given)
        assert given[0] is not None
        return _Backward(copy).run(given[0], needs_mask=mask in tape.active)

    tape.record(copy, copy.operands, copy.results, pullback)
    return copy.results


RECORDERS[nn.attention.name] = _attention
