"""An op called on arrays: a program of that one op, run on the reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lect import services
from lect.arrays.conversion import as_array
from lect.errors import LectError
from lect.execution.reference import ReferenceExecutable
from lect.ir.builder import Builder
from lect.ir.context import IrContext
from lect.ir.operation import Value
from lect.ir.uniqued import Uniqued
from lect.location import caller_location
from lect.ops.definition import OpDefinition
from lect.tracing.tensor import Tensor
from lect.tracing.trace import trace


def compute_now(
    definition: OpDefinition,
    operands: Sequence[Any],
    segments: Sequence[int],
    keywords: Mapping[str, Any],
) -> Any:
    if any(isinstance(operand, (Tensor, Value)) for operand in operands):
        raise LectError(
            f"{definition.name} got a traced value after its function was traced", caller_location()
        )
    # Python numbers stay as they are, to take the type of the other operands.
    arrays = {
        at: as_array(operand, f"operand {at}")
        for at, operand in enumerate(operands)
        if type(operand) not in (bool, int, float)
    }
    contexts = (value.ir_context for value in keywords.values() if isinstance(value, Uniqued))

    def one_op(*traced: Tensor) -> Sequence[Value]:
        given = dict(enumerate(operands)) | dict(zip(arrays, traced, strict=True))
        return definition.build(Builder.current(), list(given.values()), segments, keywords).results

    program = trace(one_op, *arrays.values(), ctx=next(contexts, IrContext.instance()))
    if definition.verifiers:
        program.verify()
    services.convert(program)
    results = tuple(ReferenceExecutable(program).execute(list(arrays.values())))
    return results[0] if len(results) == 1 and not definition.signature.many_results else results
