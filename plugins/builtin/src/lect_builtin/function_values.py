"""Functions as values: `func.constant` and `func.call_indirect`, as MLIR has them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import lect
from lect import Attribute, LectError, Operation, Parser, Printer, Value
from lect_builtin.attributes import SymbolRefAttr
from lect_builtin.containers import FunctionType
from lect_builtin.dialects import FuncDialect
from lect_builtin.literals import symbol_name


class _Reference(lect.FunctionReference):
    @property
    def function(self) -> str:
        return self.subject.attribute("value")  # type: ignore[no-any-return]

    def verify(self) -> None:
        if not isinstance(self.subject.result.type, FunctionType):
            raise LectError("must give a function")


class _ConstantSyntax(lect.OpSyntax):
    def properties(self) -> dict[str, Attribute]:
        name = self.subject.attribute("value")
        if not isinstance(name, str):
            return {}
        return {"value": SymbolRefAttr.get(self.subject.ir_context, name)}

    def print(self, printer: Printer) -> bool:
        op, name = self.subject, self.properties().get("value")
        if name is None or op.operands or op.regions or len(op.results) != 1:
            return False
        printer.write(f"{op.name}{printer.attributes(op, ['value'])} {name} : {op.result.type}")
        return True

    @classmethod
    def parse(cls, parser: Parser) -> Operation:
        attributes = parser.dictionary() if parser.at("{") else {}
        name = SymbolRefAttr.get(parser.ir_context, symbol_name(parser))
        parser.expect(":")
        return parser.create([], [parser.type()], {**attributes, "value": name})


@FuncDialect.op(name="constant", traits=[_Reference, _ConstantSyntax])
def function_constant(*, value: str) -> Value:  # type: ignore[empty-body]
    """The function of the module that is named `value`."""


class _IndirectCallSyntax(lect.OpSyntax):
    def print(self, printer: Printer) -> bool:
        op = self.subject
        if not op.operands or op.regions:
            return False
        callee, *arguments = op.operands
        types = [value.type for value in arguments], [value.type for value in op.results]
        # MLIR's form has room for one type, which a call that binds sizes does not share.
        if callee.type is not FunctionType.get(op.ir_context, *types):
            return False
        printer.write(f"{op.name} {printer.values([callee])}({printer.values(arguments)})")
        printer.write(f"{printer.attributes(op)} : {callee.type}")
        return True

    @classmethod
    def parse(cls, parser: Parser) -> Operation:
        operands = [parser.operand(), *parser.items("(", parser.operand, ")")]
        attributes = parser.dictionary() if parser.at("{") else {}
        parser.expect(":")
        start = parser.position
        inputs, results = parser.signature()
        callee = FunctionType.get(parser.ir_context, inputs, results)
        parser.check_types(operands, [callee, *inputs], start)
        return parser.create(operands, results, attributes)


@FuncDialect.op(traits=[lect.IndirectCallLike, _IndirectCallSyntax])
def call_indirect(callee: Value[FunctionType], *arguments: Value) -> tuple[lect.Type, ...]:
    """Calls a function that is a value."""
    return lect.IndirectCallLike.result_types(callee.type, [value.type for value in arguments])


def _call(callee: Any, *arguments: Any) -> list[Any]:
    from lect import host

    return host.call(callee, arguments)


def function_kernels(target: str) -> list[lect.Kernel]:
    """What runs, as host steps, where a callee is not known in time to be inlined."""

    def function_of(op: Operation) -> Callable[..., Any]:
        from lect import host

        module = op
        while not module.has(lect.SymbolTable) and module.parent_op is not None:
            module = module.parent_op
        function = host.Function(lect.Program(module), op.attribute("value"), target=target)
        return lambda value: function

    return [
        lect.Kernel(function_constant, lect.prepared(function_of)),
        lect.Kernel(call_indirect, _call),
    ]
