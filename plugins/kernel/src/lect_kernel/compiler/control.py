"""The `plan` dialect's control flow, which `lower` makes. `bufferize` adds segments between it.

A body is a function that sees the caller's sizes. Its last arguments are the op's last operands:
the values that its region captured.
"""

# mypy: disable-error-code="empty-body, return"

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
from lect import LectError, Tensor, Value
from lect_kernel.compiler.functions import Functions, returned, types_of
from lect_kernel.compiler.ops import EndsSegment, Origin
from lect_kernel.language.ops import Unchecked


class PlanDialect(lect.Dialect):
    name = "plan"


@PlanDialect.op(traits=[Unchecked, EndsSegment])
def if_(condition: Tensor, *captured: Value, bodies: Sequence[str], origin: Origin) -> list[Value]:
    """Runs the first of two `bodies` if the condition holds, and else the second."""
    _require_scalar(condition.type, np.bool_)
    if len(bodies) != 2:
        raise LectError(f"needs two bodies, not {len(bodies)}")
    return []


@PlanDialect.op(traits=[Unchecked, EndsSegment])
def loop(
    count: Tensor,
    condition: Tensor,
    *operands: Value,
    carried: int,
    bodies: Sequence[str],
    origin: Origin,
) -> list[Value]:
    """Runs its one body as `LoopLike` says. The state is the first `carried` of `operands`."""
    _require_scalar(count.type, np.int64)
    _require_scalar(condition.type, np.bool_)
    if len(bodies) != 1:
        raise LectError(f"needs one body, not {len(bodies)}")
    if not 0 <= carried <= len(operands):
        raise LectError(f"cannot carry {carried} of {len(operands)} operands")
    return []


@PlanDialect.op(traits=[Unchecked, EndsSegment])
def define_sizes(values: Tensor, *, origin: Origin) -> Value:
    """Reads sizes from memory, as the shape `(*values, 0)` of an empty tensor."""
    if values.ndim != 1 or values.element_type.dtype != np.int64:
        raise LectError(f"needs a vector of int64, not {values.type}")


@define_sizes.verifier
def _has_an_axis_for_each_size(op: lect.Operation) -> None:
    type = op.result.type
    if not isinstance(type, lect.ShapedType) or type.shape[op.operands[0].type.shape[0] :] != (0,):
        raise LectError("must give an empty tensor with an axis for each size, and one more")


@if_.verifier
def _suits_its_branches(op: lect.Operation) -> None:
    for name in op.attribute("bodies"):
        _check_body(op, name, _kinds(op.operands[1:]), _kinds(op.results))


@loop.verifier
def _suits_its_body(op: lect.Operation) -> None:
    count, condition, *operands = _kinds(op.operands)
    carried, results = op.attribute("carried"), _kinds(op.results)
    if results[:carried] != operands[:carried]:
        raise LectError("its first results must be of the state's element types and ranks")
    rows = [(element, rank - 1) for element, rank in results[carried:]]
    (name,) = op.attribute("bodies")
    _check_body(op, name, [count, *operands], [condition, *results[:carried], *rows])


def _require_scalar(type: lect.ShapedType, dtype: Any) -> None:
    if type.shape or type.element_type.dtype != dtype:
        raise LectError(f"needs a {np.dtype(dtype)} of rank 0, not {type}")


def _kinds(values: Sequence[Value[Any]]) -> list[tuple[lect.Type, int]]:
    """Types without their sizes, which are compared when the plan runs."""
    return [
        (type.element_type, len(type.shape)) if isinstance(type, lect.ShapedType) else (type, -1)
        for type in types_of(values)
    ]


def _check_body(op: lect.Operation, name: str, takes: list[Any], gives: list[Any]) -> None:
    module = op
    while module.parent_op is not None:
        module = module.parent_op
    body = Functions(lect.Program(module))[name].regions[0].block
    if (_kinds(body.arguments), _kinds(returned(body))) != (takes, gives):
        raise LectError(f"its operands and results do not match those of @{name}")
