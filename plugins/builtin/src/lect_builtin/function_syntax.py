"""MLIR's usual spelling of `module`, `func.func`, `return` and `func.call`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

import lect
from lect import Attribute, Operation, Parser, Printer
from lect_builtin.attributes import ArrayAttr, DictionaryAttr, StringAttr, SymbolRefAttr, TypeAttr
from lect_builtin.containers import FunctionType
from lect_builtin.literals import symbol_name

_VISIBILITIES = ("public", "private", "nested")


class _Syntax(lect.OpSyntax):
    inherent: ClassVar[tuple[str, ...]] = ()
    """The attributes that MLIR holds as properties."""

    subject: Operation

    def properties(self) -> dict[str, Attribute]:
        return {name: a for name, a in self.subject.attributes.items() if name in self.inherent}


def _keyword_attributes(parser: Parser) -> dict[str, Attribute]:
    return parser.dictionary() if parser.accept_word("attributes") else {}


class ModuleSyntax(_Syntax):
    inherent = ("sym_name", "sym_visibility")

    def print(self, printer: Printer) -> bool:
        op, name = self.subject, self.subject.attributes.get("sym_name")
        blocks = [block for region in op.regions for block in region.blocks]
        if op.operands or op.results or not len(op.regions) == len(blocks) == 1:
            return False
        if blocks[0].arguments or not isinstance(name, StringAttr | None):
            return False
        parent = op.parent_op
        printer.write("module" if parent is None or parent.kind is op.kind else op.name)
        printer.write(f" @{printer.name(name.value)}" if name else "")
        printer.write(printer.attributes(op, ["sym_name"], " attributes ") + " ")
        printer.region(op.regions[0], shows_entry=False)
        return True

    @classmethod
    def parse(cls, parser: Parser) -> Operation:
        name = symbol_name(parser) if parser.at("@") else None
        attributes = {"sym_name": name, **_keyword_attributes(parser)}
        return parser.create(attributes=attributes, regions=[parser.region([])])


class FunctionSyntax(_Syntax):
    inherent = (
        "sym_name",
        "function_type",
        "sym_visibility",
        "arg_attrs",
        "res_attrs",
        "no_inline",
    )

    def print(self, printer: Printer) -> bool:
        op = self.subject
        name, type = op.attributes.get("sym_name"), op.attributes.get("function_type")
        if op.operands or op.results or len(op.regions) != 1 or not isinstance(name, StringAttr):
            return False
        if not isinstance(type, TypeAttr) or not isinstance(signature := type.value, FunctionType):
            return False
        blocks = op.regions[0].blocks
        of_inputs = self._each("arg_attrs", len(signature.inputs))
        of_results = self._each("res_attrs", len(signature.results))
        if of_inputs is None or of_results is None:
            return False
        if not blocks:
            inputs = [f"{t}{a}" for t, a in zip(signature.inputs, of_inputs, strict=True)]
        elif len(blocks[0]) and tuple(a.type for a in blocks[0].arguments) == signature.inputs:
            inputs = list(map(printer.argument, blocks[0].arguments, of_inputs))
        else:
            return False
        shown = ["sym_name", "function_type", "arg_attrs", "res_attrs"]
        printer.write("func.func ")
        visibility = op.attributes.get("sym_visibility")
        if isinstance(visibility, StringAttr) and visibility.value in _VISIBILITIES:
            shown.append("sym_visibility")
            printer.write(f"{visibility.value} ")
        printer.write(f"@{printer.name(name.value)}({', '.join(inputs)})")
        if any(of_results):
            results = (f"{t}{a}" for t, a in zip(signature.results, of_results, strict=True))
            printer.write(f" -> ({', '.join(results)})")
        elif signature.results:
            printer.write(f" -> {printer.result_types(signature.results)}")
        printer.write(printer.attributes(op, shown, " attributes "))
        if blocks:
            printer.write(" ")
            printer.region(op.regions[0], shows_entry=False)
        return True

    def _each(self, name: str, count: int) -> list[str] | None:
        """The text of the attributes of each input or result; None if they are not well formed."""
        listed = self.subject.attributes.get(name)
        if listed is None:
            return [""] * count
        if not isinstance(listed, ArrayAttr) or len(listed.items) != count:
            return None
        entries = [dict(item.entries) for item in listed.items if isinstance(item, DictionaryAttr)]
        texts = [f" {Printer.dictionary(entry)}" if entry else "" for entry in entries]
        return texts if len(texts) == count else None

    @classmethod
    def parse(cls, parser: Parser) -> Operation:
        visibility = next((word for word in _VISIBILITIES if parser.accept_word(word)), None)
        name = symbol_name(parser)
        of_inputs: list[dict[str, Attribute]] = []
        of_results: list[dict[str, Attribute]] = []
        arguments = []

        def typed(attributes: list[dict[str, Attribute]]) -> lect.Type:
            type = parser.type()
            attributes.append(parser.dictionary() if parser.at("{") else {})
            return type

        def input() -> lect.Type:
            if not parser.at("%"):
                return typed(of_inputs)
            arguments.append(parser.argument(of_inputs))
            return arguments[-1].type

        start = parser.position
        inputs, results = parser.items("(", input, ")"), []
        if parser.accept("->"):
            is_list = parser.at("(")
            results = (
                parser.items("(", lambda: typed(of_results), ")") if is_list else [parser.type()]
            )
        attributes = {
            "sym_name": name,
            "function_type": FunctionType.get(parser.ir_context, inputs, results),
            "sym_visibility": visibility,
            "arg_attrs": _if_any(of_inputs),
            "res_attrs": _if_any(of_results),
            **_keyword_attributes(parser),
        }
        if not parser.at("{") or parser.at("{-#"):
            return parser.create(attributes=attributes, regions=[lect.Region()])
        if arguments and len(arguments) != len(inputs):
            raise parser.error("either every argument has a name, or none", start)
        return parser.create(attributes=attributes, regions=[parser.region(arguments)])


def _if_any(entries: Sequence[Mapping[str, Attribute]]) -> Sequence[Mapping[str, Attribute]] | None:
    return entries if any(entries) else None


class ReturnSyntax(_Syntax):
    def print(self, printer: Printer) -> bool:
        op = self.subject
        if op.results or op.regions:
            return False
        printer.write("return" + printer.attributes(op))
        if op.operands:
            printer.write(f" {printer.values(op.operands)} : {printer.types(op.operands)}")
        return True

    @classmethod
    def parse(cls, parser: Parser) -> Operation:
        attributes = parser.dictionary() if parser.at("{") else {}
        operands: list[lect.Value] = []
        types: list[lect.Type] = []
        if parser.at("%"):
            while not operands or parser.accept(","):
                operands.append(parser.operand())
            parser.expect(":")
            start = parser.position
            while not types or parser.accept(","):
                types.append(parser.type())
            parser.check_types(operands, types, start)
        return parser.create(operands, attributes=attributes)


class CallSyntax(_Syntax):
    inherent = ("callee", "arg_attrs", "res_attrs", "no_inline")

    def properties(self) -> dict[str, Attribute]:
        properties = super().properties()
        if isinstance(callee := properties.get("callee"), StringAttr):
            properties["callee"] = SymbolRefAttr.get(callee.ir_context, callee.value)
        return properties

    def print(self, printer: Printer) -> bool:
        op, callee = self.subject, self.properties().get("callee")
        if op.regions or not isinstance(callee, SymbolRefAttr):
            return False
        results = printer.result_types([value.type for value in op.results])
        printer.write(f"func.call @{printer.name(callee.value)}({printer.values(op.operands)})")
        printer.write(printer.attributes(op, ["callee"]))
        printer.write(f" : ({printer.types(op.operands)}) -> {results}")
        return True

    @classmethod
    def parse(cls, parser: Parser) -> Operation:
        callee = SymbolRefAttr.get(parser.ir_context, symbol_name(parser))
        operands = parser.items("(", parser.operand, ")")
        attributes = parser.dictionary() if parser.at("{") else {}
        parser.expect(":")
        start = parser.position
        inputs, results = parser.signature()
        parser.check_types(operands, inputs, start)
        return parser.create(operands, results, {**attributes, "callee": callee})
