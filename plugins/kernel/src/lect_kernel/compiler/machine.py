"""What a loop kernel is told about where it will run."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass

from lect import LectError, Value


@dataclass(frozen=True)
class Machine:
    """`features` are the target's own names for its instructions; `precision` is the caller's."""

    vector_bytes: int
    vector_registers: int
    l1_bytes: int
    l2_bytes: int
    features: frozenset[str]
    precision: str


lowering_for: ContextVar[Machine | None] = ContextVar("machine", default=None)
choosing_for: ContextVar[dict[Value, bool] | None] = ContextVar("operands", default=None)


def machine() -> Machine:
    """The machine that is being compiled for, in a traced kernel or its `when`."""
    found = lowering_for.get()
    if found is None:
        raise LectError("there is a machine only while a program is being compiled")
    return found


def is_constant(operand: Value) -> bool:
    """In a kernel's `when`: whether an operand is made of constants alone, and so prepared once."""
    return (choosing_for.get() or {}).get(operand, False)
