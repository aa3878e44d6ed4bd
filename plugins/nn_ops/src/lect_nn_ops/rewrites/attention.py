"""Finds attention in a model, where it is two products around a softmax."""

from __future__ import annotations

import math

from lect import Operation, Tensor, Value
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.attention import attention
from lect_nn_ops.ops.elementwise import add, select
from lect_nn_ops.ops.linear import matmul
from lect_nn_ops.ops.normalization import softmax
from lect_nn_ops.rewrites.operands import is_number, orders, private_producer, unscaled


@NnDialect.rewrite(matmul, phase="optimize", benefit=10)
def find_attention(op: Operation) -> Tensor | None:
    weighing = private_producer(op.operands[0], softmax)
    if weighing is None or not _is_over_last_axis(weighing):
        return None
    scores, condition, is_inverted = _unselected(weighing.operands[0])
    masking = private_producer(scores, add)
    for scaled, mask in orders(masking) if masking else [(scores, None)]:
        plain, scale = unscaled(scaled)
        product = private_producer(plain, matmul)
        if product is not None and scaled.type is scores.type:
            query, keys = map(Tensor, product.operands)
            visible = ~Tensor(condition) if condition and is_inverted else condition
            return attention(query, keys.mT, op.operands[1], mask, visible, scale=scale)
    return None


def _unselected(scores: Value) -> tuple[Value, Value | None, bool]:
    """x, c and False for `select(c, x, -inf)`; x, c and True for `select(c, -inf, x)`."""
    if selection := private_producer(scores, select):
        condition, a, b = selection.operands
        for kept, fill, is_inverted in ((a, b, False), (b, a, True)):
            if kept.type is scores.type and is_number(fill) and fill.constant.item() == -math.inf:
                return kept, condition, is_inverted
    return scores, None, False


def _is_over_last_axis(op: Operation) -> bool:
    return softmax.keywords(op)["axes"] in ((-1,), (len(op.result.type.shape) - 1,))
