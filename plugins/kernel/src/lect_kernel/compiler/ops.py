"""The ops of the `kernel` dialect that only the compiler's passes make.

From `lower` on, a kernel is a private function that `kernel.invoke` calls, so equal layers share
one definition. What the function holds tells how far it has come:

    lower       one kernel.compute, kernel.scan, kernel.launch or kernel.call
    fuse        kernel.stage ops, or one kernel.parallel or kernel.call
    schedule    one kernel.parallel or kernel.call
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import lect
from lect import LectError, Region, Size, Tensor, Value
from lect_kernel.language.ops import BoundsCheck, KernelDialect, Unchecked

__all__ = [
    "PACKED",
    "EndsSegment",
    "Fault",
    "KernelDialect",
    "Origin",
    "destination",
    "host",
    "invoke",
    "parallel",
    "stage",
]

PACKED = "kernel.packed"
"""The attribute of a kernel's argument that is a constant, stored in just its type's bits."""


@KernelDialect.attribute
class Origin(lect.Attribute):
    """An op of the program before `lower`: its name, and its position in `Program.walk()`."""

    op: str
    position: int


@KernelDialect.attribute
class Fault(lect.Attribute):
    """The op that a fault code blames, and the bounds check that failed, if it is known."""

    origin: Origin
    check: BoundsCheck | None = None


class _Invocation(lect.CallLike):
    @property
    def callee(self) -> str:
        return str(self.subject.attribute("callee"))


@KernelDialect.op(traits=[lect.Pure, Unchecked, _Invocation])
def invoke(
    *operands: Tensor,
    callee: str,
    origins: Sequence[Origin],
    assists: Sequence[Origin] | None = None,
    faults: Sequence[Fault] | None = None,
    tied: bool | None = None,
    mutable: bool | None = None,
) -> list[Value]:
    """Runs a kernel, which sees the caller's sizes, to compute `origins` wholly or in part.

    `assists` are those of them whose loops another kernel has. Fault code n is `faults[n - 1]`.
    A `tied` one updates its last operand. A `mutable` result will be updated, so is never static.
    """
    return []


def destination(op: lect.Operation) -> Value[Any] | None:
    """The operand that an invocation's result is tied to."""
    return op.operands[-1] if op.definition is invoke and "tied" in op.attributes else None


class EndsSegment(lect.Interface):
    """Runs between segments, on operands that are in memory, so no kernel spans it.

    It has an `origin`, and may have `bodies`: the functions that its regions have become.
    """


@KernelDialect.op(traits=[Unchecked, EndsSegment])
def host(
    *operands: Value, kernel: str, origin: Origin, bodies: Sequence[str] | None = None, op: Region
) -> list[Value]:
    """Runs the one op in its region by a NumPy kernel, on the first of `operands`.

    `bodies` are that op's regions, compiled. Each takes its own arguments, then the other operands.
    """
    if len(op.block) != 2:
        raise LectError("its region must hold one op and a terminator")
    return []


@KernelDialect.op(traits=[lect.Pure, Unchecked, lect.IsolatedFromAbove])
def stage(
    *operands: Tensor,
    shape: Sequence[Size] | None = None,
    rows: Sequence[int] | None = None,
    steps: str | None = None,
    formula: Region,
) -> list[Value]:
    """A formula with its producers inlined and its bounds checks spelled out.

    It runs over `shape`, if the result is a reshape of that. The stages of a kernel share the axes
    `rows`, and all of them finish one row before the next. In a scan's kernel, the first of `rows`
    is taken in `steps`, "forward" or "reverse", and a stage without those runs after the last.
    """
    return []


@KernelDialect.op(traits=[lect.Pure, Unchecked, lect.IsolatedFromAbove, lect.NoTerminator])
def parallel(
    *operands: Tensor, tasks: Size, work: Size, tied: bool | None = None, body: Region
) -> list[Value]:
    """A `kernel.launch` on the flat storage of the operands and the results."""
    return []
