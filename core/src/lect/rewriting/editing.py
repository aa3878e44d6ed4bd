"""The edits that all rewriting is made of: replacing an op, and erasing what that leaves unused."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lect.callbacks import raised
from lect.errors import LectError
from lect.ir.builder import Builder
from lect.ir.cloning import Cloner, with_symbols
from lect.ir.op_interfaces import AssertionLike, ConstantLike, LowLevel, Pure, Terminator
from lect.ir.operation import Operation, Value
from lect.ir.scopes import bind_symbols, defined_symbols
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Type
from lect.location import FusedLocation
from lect.sizes import Size
from lect.tracing.tensor import Tensor, constant


def editable_ops(root: Operation) -> list[Operation]:
    """The ops inside `root`, outermost first, without the insides of `LowLevel` ops."""
    ops: list[Operation] = []
    if LowLevel not in root.kind.interfaces:
        for region in root.regions:
            for block in region.blocks:
                op = block.first
                while op is not None:
                    ops.append(op)
                    if op.regions:
                        ops += editable_ops(op)
                    op = op.next
    return ops


def is_constant(value: Value) -> bool:
    owner = value.owner
    return isinstance(owner, Operation) and ConstantLike in owner.kind.interfaces


def is_unused(op: Operation) -> bool:
    """Whether `op` has no effect, and no result that is used."""
    for result in op.results:
        if result.is_used:
            return False
    if not op.has(Pure) or op.has(Terminator):
        return False
    return all(
        inner.has(Pure) or inner.has(Terminator) or inner.has(AssertionLike)
        for inner in (editable_ops(op) if op.regions else ())
    )


def erase_unused(candidates: Iterable[Value]) -> list[Operation]:
    """Erases the ops of these values if nothing needs them, then those that fed them. Gives all."""
    pending, erased = list(candidates), []
    while pending:
        op = pending.pop().owner
        if not isinstance(op, Operation) or op.parent is None or op.regions:
            continue
        if is_unused(op) and not defined_symbols(op):
            pending += op.operands
            op.erase()
            erased.append(op)
    return erased


class Replacement(NamedTuple):
    """Values that can stand for the results of `op`, and the ops that were built for them."""

    op: Operation
    values: Sequence[Value]
    created: Sequence[Operation]

    def commit(self) -> None:
        operands = self.op.operands
        self.op.replace_with(self.values)
        erased = erase_unused([*operands, *[v for new in self.created for v in new.results]])
        if isinstance(own := self.op.location, FusedLocation):
            fused = own.absorbing(op.location for op in erased)
            for new in self.created:
                new.location = fused

    def discard(self) -> None:
        for new in reversed(self.created):
            new.erase()


def propose(
    op: Operation, author: object, build: Callable[[], Any], types: list[Type] | None = None
) -> Replacement | None:
    """Runs `build` in front of `op`, and checks that what it gives can stand for the results.

    If it gives None or fails, the block is left as it was. Errors name `author`. A conversion
    passes the `types` that take the place of the results' own.
    """
    start = op.previous
    wanted = [result.type for result in op.results] if types is None else types
    try:
        with Builder.at(op):
            returned = build()
            values = None if returned is None else _values(returned, wanted)
        if values is not None and (types is not None or values != list(op.results)):
            values = _retyped(op, values, wanted, ops_between(start, op))
            created = ops_between(start, op)
            used = [*values, *[v for new in created for o in new.walk() for v in o.operands]]
            if any(value.owner is op for value in used):
                raise LectError("its replacement uses the op that it replaces")
            return Replacement(op, values, created)
    except Exception as error:
        Replacement(op, (), ops_between(start, op)).discard()
        cause = error if isinstance(error, LectError) else raised("it", error)
        raise op.error(f"{author} failed: {cause.message}", LectError, cause.notes) from error
    Replacement(op, (), ops_between(start, op)).discard()
    return None


def ops_between(start: Operation | None, end: Operation) -> list[Operation]:
    ops = []
    op = end.previous
    while op is not None and op is not start:
        ops.append(op)
        op = op.previous
    return ops[::-1]


def _values(returned: Any, wanted: list[Type]) -> list[Value]:
    if isinstance(returned, bool):  # As a constant, it would pass for a result of rank 0.
        raise LectError(f"it gave {returned}; give the replacement, or None to decline")
    if isinstance(returned, Operation):
        returned = returned.results
    items = returned if isinstance(returned, (tuple, list)) else (returned,)
    if len(items) != len(wanted):
        raise LectError(f"it gave {len(items)} values for {len(wanted)} results")
    values = []
    for item, type in zip(items, wanted, strict=True):
        value = item.value if isinstance(item, Tensor) else item
        values.append(value if isinstance(value, Value) else _constant_for(type, item))
    return values


def _retyped(
    op: Operation, values: list[Value], wanted: list[Type], created: list[Operation]
) -> list[Value]:
    """`values` in the `wanted` types. A size that a new op learns takes the name that `op` gave."""
    given = [value.type for value in values]
    if given == wanted:
        return values
    old, new = _data_dependent_sizes([op]), _data_dependent_sizes(created)
    renamed = {
        n: size
        for n, size in bind_symbols(given, wanted).items()
        if n in new and size in old.values()
    }
    for mine, theirs in zip(given, wanted, strict=True):
        if with_symbols(mine, renamed) is not theirs:
            raise LectError(f"it gave {mine} in place of {theirs}")
    cloner, builder = Cloner(symbols=renamed), Builder.at(op)
    for original in created:
        builder.insert(cloner.op(original))
    Replacement(op, (), created).discard()
    return [cloner.values.get(value, value) for value in values]


def _data_dependent_sizes(ops: Iterable[Operation]) -> dict[str, Size]:
    """The sizes that these ops learn from their data."""
    own = [op.definition.instance(op).symbols_of(op) for op in ops if op.definition]
    return {str(size): size for symbols in own for size in symbols.values()}


def _constant_for(type: Type, item: Any) -> Value:
    if not isinstance(item, (np.ndarray, np.generic, int, float, complex)):
        raise LectError(f"it gave {item!r:.60}, which is neither a tensor nor an array")
    element = type.element_type if isinstance(type, ShapedType) else None
    if element is not None and getattr(item, "dtype", element.dtype) != element.dtype:
        element = None
    return constant(item, element).value
