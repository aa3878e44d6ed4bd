"""What rewrites ask about an operand, and how they build an op again on other operands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from lect import Commutative, OpDefinition, Operation, Tensor, Value
from lect_nn_ops.ops.elementwise import divide, multiply
from lect_nn_ops.ops.views import broadcast_to


def producer(value: Value, *definitions: OpDefinition) -> Operation | None:
    """The op that gives `value`, if it is one of those."""
    op = value.op
    return op if op and op.definition in definitions else None


def private_producer(value: Value, *definitions: OpDefinition) -> Operation | None:
    """The same, if `value` has one user only, so that the op dies when that is replaced."""
    op, first = producer(value, *definitions), value.other_user(())
    return op if op and first and value.other_user([first]) is None else None


def orders(op: Operation) -> list[Sequence[Value]]:
    """The two operands of `op`, and the other way round if that means the same."""
    return [op.operands, op.operands[::-1]] if op.has(Commutative) else [op.operands]


def with_number(op: Operation) -> Iterator[tuple[Value, Any]]:
    """`x` and `number`, if `op` is `x op number` and broadcasting leaves the shape of x alone."""
    for x, other in orders(op):
        if x.type is op.result.type and is_number(other):
            yield x, other.constant.item()


def is_number(value: Value) -> bool:
    """Whether `value` is a constant of one element. It asks without unpacking any weights."""
    return all(extent == 1 for extent in Tensor(value).shape) and value.constant is not None


def number_of(value: Value) -> Any:
    """The one number that all elements of a constant are, if they are, or else None."""
    while view := producer(value, broadcast_to):
        value = view.operands[0]
    array = value.constant
    return (
        array.item(0)
        if array is not None and array.size and (array == array.flat[0]).all()
        else None
    )


def scaling(op: Operation) -> tuple[Value, float] | None:
    """`x` and the factor, if a multiplication or division is of floats by a constant."""
    if op.result.type.element_type.kind == "f":
        for x, number in with_number(op):
            if 1e-30 < abs(number) < 1e30:  # Its reciprocal is then an ordinary number too.
                return x, number if op.definition is multiply else 1 / number
    return None


def unscaled(value: Value) -> tuple[Value, float]:
    """What `value` is a constant multiple of, and that multiple: itself and 1, if of nothing."""
    op = private_producer(value, multiply, divide)
    return (scaling(op) if op else None) or (value, 1.0)


def rebuilt(op: Operation, operands: Sequence[Any]) -> Tensor:
    """What `op` gives for other operands."""
    definition = op.definition
    assert definition is not None
    return definition(*definition.arguments(op, operands), **definition.keywords(op))  # type: ignore[no-any-return]
