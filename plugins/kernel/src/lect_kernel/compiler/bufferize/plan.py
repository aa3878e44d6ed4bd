"""The `plan` dialect: what an executable does, down to its buffers.

Outside a segment, tensors are values. Inside one they are memory, which launches write. Guards
are `lect.require` ops. Control flow, and host calls as `kernel.host` ops, lie between segments.
"""

# mypy: disable-error-code="empty-body, return"

from __future__ import annotations

from collections.abc import Sequence

import lect
from lect import LectError, Region, Tensor, Value
from lect_kernel.compiler.control import PlanDialect
from lect_kernel.compiler.ops import Fault, Origin
from lect_kernel.language.ops import Unchecked

__all__ = ["PlanDialect", "allocate", "launch", "segment", "setup"]


@PlanDialect.op(traits=[Unchecked, lect.NoTerminator])
def segment(*inputs: Tensor, ties: Sequence[int | None] | None = None, body: Region) -> list[Value]:
    """One native call, which checks all its guards and then runs its launches in order.

    The arguments of `body` are the buffers of the inputs and of the results. It uses constants and
    the results of `plan.setup` directly. `ties` gives, for each result, the input whose buffer it
    takes over and updates, if any. The caller must hold the only reference to such an input.
    """
    return []


@PlanDialect.op(traits=[Unchecked, lect.NoTerminator])
def setup(*, body: Region) -> list[Value]:
    """A segment that reads only constants, and runs once, when the plan is loaded."""
    return []


@segment.verifier
@setup.verifier
def _has_a_buffer_for_each_value(op: lect.Operation) -> None:
    values, buffers = (*op.operands, *op.results), op.regions[0].block.arguments
    if [value.type for value in values] != [buffer.type for buffer in buffers]:
        raise LectError("its body must have an argument for each input and each result")


@PlanDialect.op(traits=[Unchecked])
def allocate(*, slot: int) -> Value:
    """A buffer in the arena. Slots lie end to end, each as large as its largest buffer."""
    if slot < 0:
        raise LectError("a slot cannot be negative")


@PlanDialect.op(traits=[Unchecked])
def launch(
    *buffers: Tensor,
    callee: str,
    inputs: int,
    origins: Sequence[Origin],
    assists: Sequence[Origin] | None = None,
    faults: Sequence[Fault] | None = None,
    tied: bool | None = None,
) -> None:
    """A `kernel.invoke` that reads the first `inputs` of its buffers, and writes the others.

    A `tied` one changes a part of a buffer that is filled already.
    """
    if not 0 <= inputs < len(buffers):
        raise LectError(f"cannot read {inputs} of {len(buffers)} buffers and write the others")
