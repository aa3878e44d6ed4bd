"""Which ops and types a conversion has to get rid of."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lect.conversion.types import TypeConverter, parts_of
from lect.errors import LectError
from lect.ir.context import IrContext
from lect.ir.function_interfaces import FunctionLike
from lect.ir.op_interfaces import AssertionLike, CallLike, ConstantLike, LowLevel, Terminator
from lect.ir.operation import Block, Operation
from lect.ir.type_interfaces import ElementType
from lect.ir.types import Type
from lect.ops.instance import Instance

_RUN_BY_INTERFACE = AssertionLike, CallLike, ConstantLike, Terminator


class Legality:
    def __init__(self, ctx: IrContext, conversions: Mapping[Any, Any]) -> None:
        self.conversions = conversions
        self.types = TypeConverter(conversions)
        self._converting = {dialect for dialect in ctx.dialect_classes() if dialect.conversions}
        self._illegal_bodies: dict[Block, bool] = {}
        self._checked: set[Type] = set()

    def level(self, op: Operation) -> int:
        """The highest level among the op's types; 0 if none converts."""
        try:
            return max(map(self.types.level, _types_of(op)), default=0)
        except LectError as error:
            raise op.error(error.message, LectError, error.notes) from error.__cause__

    def is_illegal(self, op: Operation) -> bool:
        return op.definition in self.conversions or bool(self.level(op) or self.expansion(op))

    def expansion(self, op: Operation) -> Instance | None:
        """The body of an op that has no conversion, if there is something to convert in it."""
        definition = op.definition
        if definition is None or definition in self.conversions or op.regions or op.has(LowLevel):
            return None
        instance: Instance = definition.instance(op)
        body = instance.body
        if body is None or instance.is_primitive:
            return None
        if body not in self._illegal_bodies:
            inside = (inner for top in body for inner in top.walk())
            self._illegal_bodies[body] = any(map(self.is_illegal, inside))
        return instance if self._illegal_bodies[body] or self.level(op) else None

    def check_leftover(self, op: Operation, target: str | None) -> None:
        """Refuses what a dialect that has conversions forgot, and nothing could run."""
        for type in _types_of(op):
            self._check_type(type, op)
        definition = op.definition
        if definition is None or definition.dialect not in self._converting:
            return
        if op.regions or any(map(op.has, _RUN_BY_INTERFACE)) or definition.instance(op).body:
            return
        names = [target] if target else op.ir_context.targets
        if not any(op.ir_context.kernels(name).choose(op) for name in names):
            raise missing_conversion(op, "and it has neither a body nor a kernel")

    def _check_type(self, type: Type, op: Operation) -> None:
        if type in self._checked:
            return
        dialect = type.dialect_class
        is_kept = isinstance(type, ElementType) or self.types.conversion(type)
        if dialect in self._converting and not is_kept:
            decorator = f"@{dialect.__name__}.convert_type({type.__class__.__name__})"
            hint = f"declare one with {decorator}; it may give the type back to keep it"
            raise op.error(f"the type {type} has no conversion", LectError, [hint])
        self._checked.add(type)
        for part in parts_of(type):
            self._check_type(part, op)


def missing_conversion(op: Operation, why: str, notes: tuple[str, ...] = ()) -> LectError:
    hint = "declare one with @YourDialect.convert(the_op)"
    return op.error(f"has no conversion, {why}", LectError, [*notes, hint])


def _types_of(op: Operation) -> list[Type]:
    arguments = [a for region in op.regions for block in region.blocks for a in block.arguments]
    types = [value.type for value in (*op.operands, *op.results, *arguments)]
    function = op.interface(FunctionLike)
    return [*types, function.signature] if function else types
