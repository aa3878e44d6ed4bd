"""Attention as one op, and the rewrite that finds it in a model."""

from __future__ import annotations

import math

import lect
from lect import Operation, Tensor, Value
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.elementwise import add, divide, multiply
from lect_nn_ops.ops.linear import matmul
from lect_nn_ops.ops.normalization import softmax
from lect_nn_ops.ops.widening import computed_wide
from lect_nn_ops.shapes import require_broadcast


@NnDialect.op
@computed_wide
def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *, scale: float = 1.0
) -> Tensor:
    """softmax(query @ key.mT * scale + mask) @ value. The leading axes broadcast."""
    scores = matmul(query, key.mT) * scale
    if mask is not None:
        require_broadcast(mask.shape, scores.shape)
        scores = scores + mask
    return matmul(softmax(scores), value)  # type: ignore[no-any-return]


@NnDialect.rewrite(matmul, phase="optimize", benefit=10)
def find_attention(op: Operation) -> Tensor | None:
    weighing = _only_used_here(op.operands[0], softmax)
    if weighing is None or not _is_over_last_axis(weighing):
        return None
    scores = weighing.operands[0]
    masking = _only_used_here(scores, add)
    choices = [masking.operands, masking.operands[::-1]] if masking else [(scores, None)]
    for scaled, mask in choices:
        product, scale = _scaled_product(scaled)
        if product is not None and scaled.type is scores.type:
            query, keys = map(Tensor, product.operands)
            return attention(query, keys.mT, op.operands[1], mask, scale=scale)  # type: ignore[no-any-return]
    return None


def _only_used_here(value: Value, *definitions: lect.OpDefinition) -> Operation | None:
    op = value.op
    return op if op and op.definition in definitions and len(value.users) == 1 else None


def _is_over_last_axis(op: Operation) -> bool:
    return softmax.keywords(op)["axes"] in ((-1,), (len(op.result.type.shape) - 1,))


def _scaled_product(value: Value) -> tuple[Operation | None, float]:
    """The matmul that `value` is a constant multiple of, and that multiple."""
    scaling = _only_used_here(value, multiply, divide)
    if scaling is None:
        return _only_used_here(value, matmul), 1.0
    is_product = scaling.definition is multiply
    for product, factor in (scaling.operands, scaling.operands[::-1])[: 1 + is_product]:
        if product.type is value.type and factor.constant is not None and factor.constant.size == 1:
            number = float(factor.constant.item())
            if 1e-30 < abs(number) < 1e30:  # Its reciprocal is then an ordinary number too.
                return _only_used_here(product, matmul), number if is_product else 1 / number
    return None, math.nan
