"""Lets attention read keys and values as they are stored: with fewer heads, or narrower."""

from __future__ import annotations

from typing import Any

import numpy as np

from lect import Operation, Tensor, Value
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.attention import attention
from lect_nn_ops.ops.elementwise import cast
from lect_nn_ops.ops.indexing import gather
from lect_nn_ops.ops.views import broadcast_to, reshape, tile, transpose
from lect_nn_ops.rewrites.operands import producer
from lect_nn_ops.rewrites.transposes import permuted
from lect_nn_ops.shapes import replaced


@NnDialect.rewrite(attention, phase="optimize")
def read_cache_as_stored(op: Operation) -> Tensor | None:
    query, *shared, mask, captures = attention.arguments(op, op.operands)
    key, value = stored = [_stored(x, query) for x in shared]
    if stored == shared:
        return None
    score = op.regions[0] if op.regions else None
    keywords: dict[str, Any] = {**attention.keywords(op), "score": score}
    result: Tensor = attention(query, key, value, mask, captures, **keywords)
    return result


def _stored(x: Value[Any], query: Value[Any]) -> Value:
    shape, element = x.type.shape, query.type.element_type
    if widening := producer(x, cast):
        narrow = widening.operands[0].type.element_type
        if narrow.kind == "f" and narrow.carrier is element is x.type.element_type:
            return widening.operands[0]
    has_all_heads = len(shape) > 2 and shape[-3:-2] == query.type.shape[-3:-2]
    if has_all_heads and (distinct := _unrepeated(x, len(shape) - 3)) is not None:
        return distinct.value
    return x


def _unrepeated(x: Value[Any], axis: int) -> Tensor | None:
    """y, if x is `np.repeat(y, n, axis)` in one of the ways that exporters spell it."""
    shape = x.type.shape
    if not isinstance(shape[axis], int):
        return None
    if op := producer(x, transpose):
        axes = op.attribute("axes")
        inner = _unrepeated(op.operands[0], axes[axis] % len(axes))
        return None if inner is None else permuted(inner.value, axes)
    if (op := producer(x, gather)) and op.attribute("axis") % len(shape) == axis:
        source, heads = Tensor(op.operands[0]), op.operands[1].constant
        count = source.shape[axis] if source.ndim == len(shape) else None
        if heads is None or not (isinstance(count, int) and 0 < count < shape[axis]):
            return None
        repeated = np.arange(count).repeat(shape[axis] // count)
        return source if np.array_equal(heads, repeated) else None
    copies = x
    while op := producer(copies, reshape):
        copies = op.operands[0]
    if (op := producer(copies, broadcast_to, tile)) is None or len(copies.type.shape) != len(
        shape
    ) + 1:
        return None
    source, (heads, group) = Tensor(op.operands[0]), copies.type.shape[axis : axis + 2]
    is_repeat = copies.type.shape == replaced(shape, axis, heads, group) and group not in (0, 1)
    if not is_repeat or source.shape != replaced(shape, axis, heads, 1):
        return None
    distinct, spacing = replaced(shape, axis, heads), producer(source.value, reshape)
    if spacing and spacing.operands[0].type.shape == distinct:
        return Tensor(spacing.operands[0])
    return reshape(source, shape=distinct)
