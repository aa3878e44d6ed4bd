"""Attention as one op."""

from __future__ import annotations

import math

from lect import Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.elementwise import select
from lect_nn_ops.ops.linear import matmul
from lect_nn_ops.ops.normalization import softmax
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.shapes import common_element, require_broadcast


@NnDialect.op
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    visible: Tensor | None = None,
    *,
    scale: float = 1.0,
) -> Tensor:
    """softmax(select(visible, query @ key.mT * scale + mask, -inf)) @ value.

    The leading axes broadcast. `mask` is added, and may be f32 beside narrower queries. Where the
    bools of `visible` are false the key has no effect, even if it holds NaN or an infinity.
    """
    element = common_element(query, key, value, kinds="f")
    scores = matmul(widened(query), widened(key).mT) * scale
    if mask is not None:
        if mask.element_type is not element.carrier:
            common_element(query, mask)
        require_broadcast(mask.shape, scores.shape)
        scores = scores + widened(mask)
    if visible is not None:
        common_element(visible, kinds="b")
        require_broadcast(visible.shape, scores.shape)
        scores = select(visible, scores, -math.inf)
    return matmul(softmax(scores), widened(value)).astype(element)
