"""Finds attention where it is two products around a softmax, with any work on the scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import lect
from lect import Operation, Tensor, Value
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.attention import attention, score_shape
from lect_nn_ops.ops.elementwise import add, cast, divide, isnan, multiply, select
from lect_nn_ops.ops.linear import matmul
from lect_nn_ops.ops.normalization import softmax
from lect_nn_ops.ops.views import reshape, transpose
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.rewrites.attention.masks import (
    HIDDEN,
    Bias,
    Mask,
    Selection,
    split_band,
    unbroadcast,
)
from lect_nn_ops.rewrites.operands import (
    number_of,
    private_producer,
    producer,
    rebuilt,
    scaling,
    unscaled,
)

_MAX_STEPS = 16


class _Step(NamedTuple):
    """An elementwise op on the scores, which are its operand `at`."""

    op: Operation
    at: int

    def apply(self, scores: Tensor) -> Tensor:
        operands = enumerate(self.op.operands)
        return rebuilt(self.op, [scores if k == self.at else unbroadcast(x) for k, x in operands])

    def mask(self) -> Mask | None:
        op, at = self
        if op.definition is add:
            return Bias(op.operands[1 - at])
        fill = number_of(op.operands[3 - at]) if op.definition is select and at else None
        if fill is None or not fill <= HIDDEN:
            return None
        return Selection.of(op.operands[0], at == 1, fill)


@NnDialect.rewrite(matmul, phase="optimize", benefit=10)
def find_attention(op: Operation) -> Tensor | None:
    weighing, is_guarded = _softmax_of(op.operands[0])
    if weighing is None or (found := _product_of(weighing.operands[0], _MAX_STEPS)) is None:
        return None
    (product, steps), value = found, Tensor(op.operands[1])
    query, element = Tensor(product.operands[0]), value.element_type
    weights = weighing.result.type.element_type
    if query.element_type is not element or weights not in (element, element.carrier):
        return None
    key, scale = _keys(product.operands[1])
    while steps and steps[0].op.definition in (multiply, divide):
        if (scaled := scaling(steps[0].op)) is None or not 1e-30 < abs(scale * scaled[1]) < 1e30:
            break
        scale, steps = scale * scaled[1], steps[1:]
    masks: list[Mask] = []
    while steps and ((mask := steps[-1].mask()) or _is_widening(steps[-1].op)):
        masks, steps = [mask, *masks] if mask else masks, steps[:-1]
    return _attend(
        query, key, value, steps, masks, scale=scale, zeros_for="nan" if is_guarded else None
    )


@NnDialect.rewrite(attention, phase="optimize")
def simplify_attention_mask(op: Operation) -> Tensor | None:
    """For a mask that was given to the op, as torch's are."""
    query, key, value, bias, captures = attention.arguments(op, op.operands)
    keywords = attention.keywords(op)
    if keywords.pop("causal") | (keywords.pop("window") is not None):
        return None
    masks: list[Mask] = [] if bias is None else [Bias(bias)]
    if op.regions:
        scores, *arguments = op.regions[0].block.arguments
        step, *rest = op.regions[0].block
        if step.definition is not select or len(rest) != 1 or rest[0].operands != step.results:
            return None
        visible, _, fill = map(dict(zip(arguments, captures, strict=True)).get, step.operands)
        if step.operands[1] is not scores or not (
            visible and fill and number_of(fill) == -math.inf
        ):
            return None
        masks.insert(0, Selection.of(visible, True, -math.inf))
    query, key, value = map(Tensor, (query, key, value))
    is_simpler = split_band(masks, score_shape(query, key))[1] or any(m.is_formula for m in masks)
    return _attend(query, key, value, [], masks, **keywords) if is_simpler else None


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    steps: Sequence[_Step],
    masks: list[Mask],
    **keywords: Any,
) -> Tensor:
    shape, element = score_shape(query, key), query.element_type
    (masks, band), bias, score = split_band(masks, shape), None, None
    if masks and isinstance(last := masks[-1], Bias) and not last.is_formula:
        masks, bias = masks[:-1], unbroadcast(last.value)

    def change(scores: Tensor) -> Tensor:
        scores = scores.astype(element) if steps else scores
        for step in steps:
            scores = step.apply(scores)
        scores = widened(scores)
        for mask in masks:
            scores = mask.apply(scores)
        return scores

    if steps or masks:
        scores = query.ir_context.foundation.tensor_type(shape, element.carrier)
        score = lect.trace_region(change, scores)
    if band:
        keywords |= {"causal": True, "window": band.window}
    return attention(query, key, value, bias, score=score, **keywords)  # type: ignore[no-any-return]


def _softmax_of(weights: Value[Any]) -> tuple[Operation | None, bool]:
    """The softmax over the last axis, and whether its NaNs become zeros, as torch exports it."""
    if narrowing := private_producer(weights, cast):
        weights = narrowing.operands[0]
    op, is_guarded = private_producer(weights, softmax), False
    if guard := private_producer(weights, select):
        condition, fill, kept = guard.operands
        test = private_producer(condition, isnan)
        is_guarded = test is not None and set(kept.users) == {guard, test} and number_of(fill) == 0
        op = producer(kept, softmax) if is_guarded and kept.type is weights.type else None
    if op is None or softmax.keywords(op)["axes"] not in ((-1,), (len(weights.type.shape) - 1,)):
        return None, False
    return op, is_guarded


def _product_of(scores: Value[Any], most: int) -> tuple[Operation, list[_Step]] | None:
    """The matmul that the scores come from, and the steps from there to them."""
    op = private_producer(scores, scores.op.definition) if scores.op else None
    if op is not None and op.definition is matmul:
        return op, []
    if op is None or not most or not op.has(lect.Elementwise):
        return None
    for at, operand in enumerate(op.operands):
        is_scores = operand.type.shape == scores.type.shape and op.operands.count(operand) == 1
        if is_scores and (found := _product_of(operand, most - 1)):
            return found[0], [*found[1], _Step(op, at)]
    return None


def _is_widening(op: Operation) -> bool:
    source = op.operands[0].type.element_type
    return op.definition is cast and op.result.type.element_type is source.carrier


def _keys(transposed: Value[Any]) -> tuple[Tensor, float]:
    """The keys and their scale, which would otherwise cost a copy of a whole cache."""
    transposed, scale = unscaled(transposed)
    # torch transposes the keys as one batch of matrices.
    outer = producer(transposed, reshape)
    swap = producer(outer.operands[0], transpose) if outer else None
    inner = producer(swap.operands[0], reshape) if swap else None
    if swap and inner and swap.attribute("axes") == (0, 2, 1):
        keys = Tensor(inner.operands[0])
        matrix = inner.result.type.shape[1:]
        shape = Tensor(transposed).shape
        if keys.shape[-2:] == matrix and shape == (*keys.shape[:-2], *matrix[::-1]):
            return keys, scale
    return Tensor(transposed).mT, scale
