"""Reads ops, in MLIR's generic form or in the readable one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lect.errors import LectError
from lect.ir.op_interfaces import IsolatedFromAbove
from lect.ir.op_kind import OpKind
from lect.ir.operation import Block, Operation, Region, Value
from lect.ir.types import Attribute, Type
from lect.ir.uniqued import Uniqued
from lect.location import Location
from lect.text.literals import ALIAS, LiteralParser
from lect.text.scopes import Labels, Values
from lect.text.source import Source, foreign_metadata
from lect.text.syntax import NAMES, PROPERTIES, OpSyntax, take_names

_NAME = r"[\w$.-]++"
_VALUE = re.compile(rf"%{_NAME}")
_USE = re.compile(rf"%{_NAME}(?:#[0-9]++)?")
_LABEL = re.compile(rf"\^{_NAME}")
_LATER_LOCATION = re.compile(rf"\(\s*({ALIAS.pattern})\s*\)")
# An op on one line, as printers write it: its result, name, operands, and the rest.
_PLAIN_OP = re.compile(
    rf'(?:(%{_NAME}) = )?("[\w.]++"|\w++\.[\w.]++)\(((?:%{_NAME}(?:, %{_NAME})*+)?)\)'
    r"((?:[^\n ]++| (?!loc\()){0,100}+)(?= loc\(|\n\s*+[\w%\"^}])"
)


class Argument(NamedTuple):
    """An argument of a block that is yet to be read."""

    name: str
    type: Type
    position: int
    location: Location | str | None


class _Form(NamedTuple):
    """All of an op without regions or successors, but for its operands."""

    kind: OpKind
    attributes: Mapping[str, Attribute]
    operand_types: list[Type]
    result_types: list[Type]


class Parser(LiteralParser):
    """Reads one text. Types, attributes and ops with a syntax of their own are handed this."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._values, self._labels = Values(self), Labels(self)
        self._kinds: dict[str, OpKind] = {}
        self._forms: dict[tuple[str, str], _Form] = {}
        self._open_kinds: list[OpKind] = []
        self.saw_locations = False
        self._later_locations: list[tuple[Operation | Value[Any], Location | str, int]] = []

    def program(self) -> tuple[Operation, Source]:
        """Reads the whole text, and gives its module."""
        module = self.foundation.module()
        module.location = Location(self.filename)
        block = module.regions[0].block
        while self.position < self.metadata_start:
            if self.at(("#", "!")):
                self.define_alias()
            else:
                block.insert(self._operation())
        if self.position != self.metadata_start:
            raise self.error("the text ends within an op", self.metadata_start)
        self._values.close()
        self._labels.close()
        self._settle_locations()
        if len(block) == 1 and block.first is not None and block.first.kind is module.kind:
            module = block.first
            module.detach()
        aliases = {n: a.value for n, a in self.aliases.items() if isinstance(a.value, Uniqued)}
        shows_locations = self.saw_locations and self.allow_unregistered
        return module, Source(aliases, foreign_metadata(self.metadata), shows_locations)

    def _operation(self) -> Operation:
        start = self.position
        place = self.place(start)
        plain = _PLAIN_OP.match(self.text, start)
        op = plain and self._repeated(plain)
        if not op:
            op = self._spelled_out()
            if plain and plain.end() == self.end and not op.regions and not op.successors:
                operand_types = [value.type for value in op.operands]
                result_types = [value.type for value in op.results]
                if len(result_types) < 2 and not op.has(OpSyntax):
                    form = _Form(op.kind, op.attributes, operand_types, result_types)
                    self._forms[plain[2], plain[4]] = form
        op.location = place
        if self.text.startswith("loc", self.position) and self.accept_word("loc"):
            self._later_locations.append((op, self._location_or_alias(), start))
        if NAMES in op.attributes:
            self.located(start, take_names, op)
        return op

    def _repeated(self, plain: re.Match[str]) -> Operation | None:
        """Most ops differ from an earlier one only in their values, and need no more reading."""
        result, name, listed, rest = plain.groups()
        form = self._forms.get((name, rest))
        if form is None or len(form.result_types) != (result is not None):
            return None
        visible = self._values.visible
        try:
            operands = [visible[use] for use in listed.split(", ")] if listed else []
        except KeyError:
            return None
        if [value.type for value in operands] != form.operand_types:
            return None
        op = Operation(form.kind, operands, form.result_types, form.attributes)
        if result:
            self._values.define(result, op.results[0], plain.start())
        self.seek(plain.end())
        return op

    def _spelled_out(self) -> Operation:
        start = self.position
        groups = self._result_groups() if self.at("%") else []
        generic, named_at = self.at('"'), self.position
        if not generic and not self.next_word():
            raise self.expected("an op")
        name = self.name()
        name = name if generic else self.foundation.op_keywords.get(name, name)
        kind = self._kinds.get(name) or self._find_kind(name, named_at)
        self._open_kinds.append(kind)
        syntax: Any = kind.interfaces.get(OpSyntax)
        if kind.definition is None and not generic:
            message = f"{name} is not registered, so it must be in the generic form"
            raise self.error(message, named_at)
        op: Operation
        if syntax and not generic:
            self.descend()
            op = self.located(start, syntax.parse, self)
            self.depth -= 1
        else:
            op = self._after_name(kind, generic)
        self._open_kinds.pop()
        self._define_results(op, groups, start)
        return op

    def _result_groups(self) -> list[tuple[str, int]]:
        groups: list[tuple[str, int]] = []
        while not groups or self.accept(","):
            name = self.take(_VALUE, "a value")[0]
            groups.append((name, self.integer() if self.accept(":") else 1))
        self.expect("=")
        return groups

    def _define_results(self, op: Operation, groups: list[tuple[str, int]], start: int) -> None:
        named = sum(count for _, count in groups)
        if groups and named != len(op.results):
            raise self.error(f"names {named} results, but the op has {len(op.results)}", start)
        names = [f"{name}#{i}" if i else name for name, count in groups for i in range(count)]
        for name, value in zip(names, op.results, strict=False):
            self._values.define(name, value, start)

    def _find_kind(self, name: str, position: int) -> OpKind:
        try:
            kind = self.ir_context.op_kind(name)
        except LectError as error:
            if not self.allow_unregistered or not name:
                raise self.unregistered(error, position) from error.__cause__
            kind = OpKind(self.ir_context, name, None)
        self._kinds[name] = kind
        return kind

    def _after_name(self, kind: OpKind, generic: bool) -> Operation:
        operands = self.items("(", self.operand, ")")
        successors = self.items("[", self._successor, "]") if self.at("[") else []
        attributes = self._properties(kind) if self.accept("<") else {}
        regions = self.items("(", self.region, ")") if generic and self.at("(") else []
        if self.at("{") and not self.at("{-#"):
            start, more = self.position, self.dictionary()
            if attributes and (twice := attributes.keys() & more.keys()):
                raise self.error(f"the attribute {min(twice)!r} is given twice", start)
            attributes |= more
        if generic:
            self.expect(":")
            start = self.position
            operand_types, result_types = self.signature()
            self.check_types(operands, operand_types, start)
        else:
            result_types = self.result_types() if self.accept(":") else []
            regions = self.items("(", self.region, ")") if self.at("(") else []
        return Operation(kind, operands, result_types, attributes, regions, successors)

    def _properties(self, kind: OpKind) -> dict[str, Attribute]:
        properties = self.dictionary() if kind.definition else {PROPERTIES: self.attribute()}
        self.expect(">")
        return properties

    def create(
        self,
        operands: Sequence[Value] = (),
        result_types: Sequence[Type] = (),
        attributes: Mapping[str, Any] | None = None,
        regions: Sequence[Region] = (),
    ) -> Operation:
        """The op that is being read. Attributes may be Python values, and None leaves one out."""
        convert = self.foundation.attribute
        converted = {name: convert(v) for name, v in (attributes or {}).items() if v is not None}
        return Operation(self._open_kinds[-1], operands, result_types, converted, regions)

    def operand(self) -> Value[Any]:
        """Reads the use of a value, such as `%x`."""
        use = self.take(_USE, "a value")
        return self._values.use(use[0], use.start())

    def check_types(self, operands: Sequence[Value], types: Sequence[Type], start: int) -> None:
        """Refuses operands that do not have the types that the text gives at `start`."""
        self._values.check_types(operands, types, start)

    def _successor(self) -> Block:
        label = self.take(_LABEL, "a block")
        return self._labels.use(label[0], label.start())

    def argument(self, attributes: list[dict[str, Attribute]] | None = None) -> Argument:
        """Reads `%name: type`. If a list is given, adds the `{...}` that may follow to it."""
        name = self.take(_VALUE, "a value")
        self.expect(":")
        type = self.type()
        if attributes is not None:
            attributes.append(self.dictionary() if self.at("{") else {})
        location = self._location_or_alias() if self.accept_word("loc") else None
        return Argument(name[0], type, name.start(), location)

    def region(self, arguments: Sequence[Argument] | None = None) -> Region:
        """Reads `{...}`. Given `arguments`, it has a first block, which takes them."""
        values, labels, count = self._values, self._labels, len(self._values.visible)
        self._labels = Labels(self)
        if IsolatedFromAbove in self._open_kinds[-1].interfaces:
            self._values = Values(self)
        self.expect("{")
        region = Region()
        if arguments or not self.at(("^", "}")) or (arguments is not None and self.at("}")):
            self._fill(region.append(Block()), arguments or ())
        while label := self.match(_LABEL):
            block = region.append(self._labels.define(label[0], label.start()))
            own = self.items("(", self.argument, ")") if self.at("(") else []
            self.expect(":")
            self._fill(block, own)
        self.expect("}")
        self._labels.close()
        if self._values is not values:
            self._values.close()
        values.forget_after(count)
        self._values, self._labels = values, labels
        return region

    def _fill(self, block: Block, arguments: Sequence[Argument]) -> None:
        block.arguments = tuple([Value(argument.type, block) for argument in arguments])
        for argument, value in zip(arguments, block.arguments, strict=True):
            self._values.define(argument.name, value, argument.position)
            if argument.location is not None:
                self._later_locations.append((value, argument.location, argument.position))
        while not self.text.startswith(("}", "^"), self.position):
            block.insert(self._operation())

    def _location_or_alias(self) -> Location | str:
        """MLIR defines the aliases of locations at the end of the text."""
        self.saw_locations = True
        alias = self.match(_LATER_LOCATION)
        return alias[1] if alias else self.location()

    def _settle_locations(self) -> None:
        for subject, location, position in self._later_locations:
            if isinstance(location, str):
                alias = self.aliases.get(location)
                if alias is None or not isinstance(alias.value, Location):
                    raise self.error(f"{location} is not defined as a location", position)
                location = alias.value
            if isinstance(subject, Operation):
                subject.location = location
            elif isinstance(block := subject.owner, Block):
                block.argument_locations = block.argument_locations or {}
                block.argument_locations[subject] = location
