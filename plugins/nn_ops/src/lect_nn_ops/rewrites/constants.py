"""Keeps large fills out of memory. `merge-constants` brings constants together for `fold`."""

from __future__ import annotations

import numpy as np

from lect import ConstantLike, Elementwise, Operation, Tensor, constant
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops import elementwise, views
from lect_nn_ops.rewrites.operands import (
    is_number,
    private_producer,
    producer,
    rebuilt,
    with_number,
)

_PHASE = "merge-constants"
_ASSOCIATIVE = (elementwise.maximum, elementwise.minimum)
_ASSOCIATIVE_ON_INTEGERS = (
    *(elementwise.add, elementwise.multiply),
    *(elementwise.bitwise_and, elementwise.bitwise_or, elementwise.bitwise_xor),
)


@NnDialect.rewrite((*_ASSOCIATIVE, *_ASSOCIATIVE_ON_INTEGERS), phase=_PHASE)
def merge_numbers(op: Operation) -> Tensor | None:
    """(x + a) + b is x + (a + b), where nothing rounds."""
    element, definition = op.result.type.element_type, op.definition
    assert definition is not None
    if element.kind not in "biu" and definition not in _ASSOCIATIVE:
        return None
    for partial, b in with_number(op):
        inner = private_producer(partial, definition)
        for x, a in with_number(inner) if inner else ():
            return rebuilt(op, [x, rebuilt(op, [constant(n, element) for n in (a, b)])])
    return None


@NnDialect.rewrite(ConstantLike, phase="canonicalize")
def broadcast_splat(op: Operation) -> Tensor | None:
    """A large constant that repeats one element needs no memory as a broadcast of it."""
    if not all(attribute.interned for attribute in op.attributes.values()):
        return None  # Weights, which may be costly to read.
    array = op.result.constant
    if not isinstance(array, np.ndarray) or array.size < 2 or any(array.strides):
        return None
    one = constant(array.flat[0], op.result.type.element_type)
    return views.broadcast_to(one, shape=array.shape)


@NnDialect.rewrite((Elementwise, views.reshape, views.transpose), phase=_PHASE)
def merge_fills(op: Operation) -> Tensor | None:
    """An op on tensors that each hold one number throughout computes just one element."""
    spreads = [producer(operand, views.broadcast_to) for operand in op.operands]
    numbers = [s.operands[0] if s else x for s, x in zip(spreads, op.operands, strict=True)]
    if not any(spreads) or not all(map(is_number, numbers)):
        return None
    scalars = [views.reshape(number, shape=[]) for number in numbers]
    one = rebuilt(op, scalars) if op.has(Elementwise) else scalars[0]
    return views.broadcast_to(one, shape=op.result.type.shape)
