"""`remove-identities`: ops that give back an operand as it is."""

from __future__ import annotations

import math

from lect import Operation, Tensor, Value
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops import elementwise, views
from lect_nn_ops.ops.indexing import concat
from lect_nn_ops.ops.padding import pad
from lect_nn_ops.rewrites.operands import producer, with_number

_PHASES = ("canonicalize", "remove-identities")

# The sign of a zero counts for floats: x + 0.0 turns -0.0 into 0.0, and so does x - -0.0.
_NEUTRAL = {
    elementwise.add: -0.0,
    elementwise.subtract: 0.0,
    elementwise.multiply: 1,
    elementwise.divide: 1,
    elementwise.power: 1,
    elementwise.bitwise_or: 0,
    elementwise.bitwise_xor: 0,
    elementwise.left_shift: 0,
    elementwise.right_shift: 0,
}
# These change nothing unless they change the type.
_RETYPING = (views.identity, views.reshape, views.broadcast_to, views.tile, concat)


@NnDialect.rewrite((*_RETYPING, elementwise.cast, elementwise.bitcast), phase=_PHASES)
def remove_copy(op: Operation) -> Value | None:
    x, *others = op.operands
    return x if x.type is op.result.type and not others else None


@NnDialect.rewrite(views.expand, phase=_PHASES)
def settle_expansion(op: Operation) -> Tensor | None:
    """Once sizes are pinned, it may be known which of them broadcast."""
    (x,), shape = op.operands, op.result.type.shape
    is_settled = all(n in (1, m) for n, m in zip(x.type.shape[::-1], shape[::-1], strict=False))
    return views.broadcast_to(x, shape=shape) if is_settled else None


@NnDialect.rewrite(views.transpose, phase=_PHASES)
def remove_idle_transpose(op: Operation) -> Value | None:
    axes = op.attribute("axes")
    return op.operands[0] if all(a % len(axes) == k for k, a in enumerate(axes)) else None


@NnDialect.rewrite(views.slice_, phase=_PHASES)
def remove_whole_slice(op: Operation) -> Value | None:
    is_in_place = set(op.attribute("starts")) <= {0} and set(op.attribute("steps")) <= {1}
    return op.operands[0] if is_in_place and op.operands[0].type is op.result.type else None


@NnDialect.rewrite(pad, phase=_PHASES)
def remove_empty_pad(op: Operation) -> Value | None:
    return op.operands[0] if set(op.attribute("pads")) <= {0} else None


@NnDialect.rewrite(tuple(_NEUTRAL), phase=_PHASES)
def remove_neutral_operand(op: Operation) -> Value | None:
    assert op.definition is not None
    kind, neutral = op.result.type.element_type.kind, _NEUTRAL[op.definition]
    if kind == "c":  # Times 1, an infinite part makes the other one NaN.
        return None
    for x, number in with_number(op):
        is_same_zero = kind != "f" or math.copysign(1, number) == math.copysign(1, neutral)
        if number == neutral and is_same_zero:
            return x
    return None


@NnDialect.rewrite((elementwise.negative, elementwise.invert), phase=_PHASES)
def remove_double_negation(op: Operation) -> Value | None:
    assert op.definition is not None
    inner = producer(op.operands[0], op.definition)
    return inner.operands[0] if inner else None


@NnDialect.rewrite(elementwise.select, phase=_PHASES)
def remove_decided_select(op: Operation) -> Value | None:
    condition, a, b = op.operands
    if a is not b:
        picks = condition.constant
        if picks is None or picks.any() != picks.all():
            return None
        a = a if picks.any() else b
    return a if a.type is op.result.type else None
