"""Attention as one op."""

from __future__ import annotations

from lect import Tensor
from lect_nn_ops.dialect import NnDialect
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
