"""What a kernel is told about the op that it lowers, and about where it will run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from lect import LectError, Value


@dataclass(frozen=True)
class Machine:
    """`features` are the target's own names for its instructions.

    `precision` and `check_bounds` are what the caller of `lect.compile` chose.
    """

    vector_bytes: int
    vector_registers: int
    l1_bytes: int
    l2_bytes: int
    features: frozenset[str] = frozenset()
    precision: str = "full"
    block: int = 1
    """How many tasks run together, and so share memory and barriers."""
    check_bounds: bool = False
    is_foreign: bool = False
    """Whether work on constants alone runs on another processor, and so can use no `features`."""


@dataclass(frozen=True)
class LoweringContext:
    """What a traced kernel or its `when` gets, if it has a keyword-only parameter `context`."""

    machine: Machine
    constants: frozenset[Value] = frozenset()

    def is_constant(self, operand: Value) -> bool:
        """In a `when`: whether an operand is made of constants alone, and so prepared once."""
        return operand in self.constants

    @contextmanager
    def implicit(self) -> Iterator[LoweringContext]:
        """Also serves kernels without that parameter, which call `machine` and `is_constant`."""
        token = _implicit.set(self)
        try:
            yield self
        finally:
            _implicit.reset(token)


_implicit: ContextVar[LoweringContext | None] = ContextVar("lowering", default=None)


def machine() -> Machine:
    """`context.machine`, for a kernel that takes no context."""
    if (context := _implicit.get()) is None:
        raise LectError("there is a machine only while a program is being compiled")
    return context.machine


def is_constant(operand: Value) -> bool:
    """`context.is_constant(operand)`, for a `when` that takes no context."""
    context = _implicit.get()
    return context is not None and context.is_constant(operand)
