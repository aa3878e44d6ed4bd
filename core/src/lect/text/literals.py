"""Reads types, attributes and locations, and the aliases for them.

Those of dialects, which start with `!` or `#`, are read here; the foundation reads the rest.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

from lect.errors import LectError, suggestion
from lect.ir.context import IrContext
from lect.ir.fields import Field
from lect.ir.operation import Operation
from lect.ir.type_interfaces import ElementType, ShapedType
from lect.ir.types import Attribute, Type
from lect.ir.uniqued import Uniqued
from lect.location import UNKNOWN, ForeignLocation, FusedLocation, Location
from lect.text.scanner import STRING, ParseError, Scanner
from lect.text.source import Array, read_metadata, resource_in
from lect.text.spelling import OWN_RESOURCE, spell_location

T = TypeVar("T")
U = TypeVar("U", bound=Uniqued)

ALIAS = re.compile(r"[#!][\w$-]++(?![.<])")
_QUALIFIED = re.compile(r"[#!]([\w$-]++)(?:\.([\w$.-]++))?")
_SHORT_TYPE = re.compile(r"!?[\w.]++(?:<(?:[^<>]|<[^<>]{0,200}+>){0,200}+>)?(?!\s*+[<$/-])")
_PIECE = re.compile(rf'{STRING}|{ALIAS.pattern}|//[^\n]*|->|[<>]=|[][(){{}}<>"]')
_CLOSING = {"<": ">", "(": ")", "[": "]", "{": "}"}
_MAX_ALIAS_GROWTH = 1 << 24  # Characters. Aliases of aliases can double the text with each line.


@dataclass(frozen=True, slots=True)
class _Alias:
    value: Uniqued | Location
    length: int
    depth: int


class _Literals(Protocol):
    """What the parser asks of the `Foundation`."""

    literal_dialect: ClassVar[str]
    op_keywords: ClassVar[Mapping[str, str]]

    def attribute(self, value: Any) -> Attribute: ...
    def element_type(self, dtype: Any) -> ElementType: ...
    def tensor_type(self, shape: Any, element: Any) -> ShapedType: ...
    def module(self) -> Operation: ...
    def parse_type(self, parser: Any) -> Type: ...
    def parse_attribute(self, parser: Any) -> Attribute: ...
    def foreign_type(self, text: str) -> Type: ...
    def foreign_attribute(self, text: str) -> Attribute: ...


class LiteralParser(Scanner):
    ir_context: IrContext
    """The context to make types and attributes in."""

    def __init__(
        self,
        text: str | bytes,
        ctx: IrContext,
        filename: str = "<text>",
        *,
        allow_unregistered: bool = False,
        resources: Mapping[str, Array | None] | None = None,
    ) -> None:
        super().__init__(text, filename)
        self.ir_context = ctx
        self.allow_unregistered = allow_unregistered
        self.foundation: _Literals = ctx.foundation
        self.metadata, self.metadata_start = read_metadata(self)
        self.aliases: dict[str, _Alias] = {}
        self._resources = resources
        self._types: dict[str, Type] = {}
        self._expanded = self._growth = 0

    def type(self) -> Type:
        """Reads a type of any dialect."""
        start = self.position
        short = _SHORT_TYPE.match(self.text, start)
        if short and (known := self._types.get(short[0])):
            self.seek(short.end())
            return known
        expanded = self._expanded
        if self.at("!"):
            found = self._of_dialect(Type)
        else:
            found = self.located(start, self.foundation.parse_type, self)
        if short and short.end() == self.end and expanded == self._expanded:
            self._types[short[0]] = found
        return found

    def result_types(self) -> list[Type]:
        """Reads one type, or any number in parentheses."""
        return self.items("(", self.type, ")") if self.at("(") else [self.type()]

    def signature(self) -> tuple[list[Type], list[Type]]:
        """Reads `(inputs) -> results`."""
        inputs = self.items("(", self.type, ")")
        self.expect("->")
        return inputs, self.result_types()

    def attribute(self) -> Attribute:
        """Reads an attribute of any dialect. A number takes in the `: type` that follows it."""
        if self.at("#"):
            return self._of_dialect(Attribute)
        return self.located(self.position, self.foundation.parse_attribute, self)

    def dictionary(self) -> dict[str, Attribute]:
        """Reads `{a = 1, b}`."""
        entries: dict[str, Attribute] = {}

        def entry() -> None:
            start, name = self.position, self.name()
            if not name:
                raise self.error("the name of an attribute cannot be empty", start)
            if name in entries:
                raise self.error(f"the attribute {name!r} is given twice", start)
            entries[name] = (
                self.attribute() if self.accept("=") else self.foundation.attribute(None)
            )

        self.items("{", entry, "}")
        return entries

    def located(self, start: int, function: Callable[..., T], *arguments: Any) -> T:
        """Calls `function`, and has any `LectError` from it point at `start`."""
        try:
            return function(*arguments)
        except ParseError:
            raise
        except LectError as error:
            located = self.error(error.message, start)
            located.notes += error.notes
            raise located from error.__cause__

    def unregistered(self, cause: LectError, start: int) -> ParseError:
        """The error for something at `start` that no plugin gives."""
        error = self.error(cause.message, start)
        error.notes += [*cause.notes, "allow unregistered dialects to keep it as it is"]
        return error

    def _of_dialect(self, base: Callable[[], U]) -> U:
        start = self.position
        if ALIAS.match(self.text, start):
            value = self._use_alias()
            if isinstance(value, Location):
                value = self.foundation.foreign_attribute(f"loc({spell_location(value)})")
            return value  # type: ignore[return-value]
        name = self.take(_QUALIFIED, "a name")
        try:
            cls = self._declared(name[1], name[2] or "", base is Type)
        except LectError as error:
            if not self.allow_unregistered:
                raise self.unregistered(error, start) from error.__cause__
            text = name[0] + (self.verbatim(comments=False) if self.at("<") else "")
            if base is Type:
                return self.foundation.foreign_type(text)  # type: ignore[return-value]
            typed = f"{text} : {self.type()}" if self.accept(":") else text
            return self.foundation.foreign_attribute(typed)  # type: ignore[return-value]
        return self.located(start, cls.parse, self)  # type: ignore[no-any-return]

    def _declared(self, dialect: str, mnemonic: str, is_type: bool) -> Any:
        owner = self.ir_context.get_or_register_dialect(dialect)
        table: Mapping[str, Any] = owner.types if is_type else owner.attributes
        if dialect == self.foundation.literal_dialect:
            table = {}
        if mnemonic not in table:
            what = "type" if is_type else "attribute"
            hint = suggestion(mnemonic, table)
            raise LectError(f"the dialect {dialect!r} has no {what} {mnemonic!r}{hint}")
        return table[mnemonic]

    def parameters(self, fields: Mapping[str, Field]) -> list[Any]:
        """Reads the `<...>` of a type or attribute that has the default spelling."""
        remaining = iter(fields.values())
        if not self.at("<"):
            return []
        return self.items("<", lambda: self._parameter(next(remaining, None)), ">")

    def _parameter(self, field: Field | None, depth: int = 0) -> Any:
        if field and field.words:
            word = self.next_word()
            if word in field.words:
                self.accept(word)
                return field.words[word]
            if word and field.is_enum:
                raise self.expected(f"one of {', '.join(field.words)}")
        if self.at("[") and (field is None or depth < field.list_depth):
            return tuple(self.items("[", lambda: self._parameter(field, depth + 1), "]"))
        attribute = self.attribute()
        return attribute if field and field.takes(attribute) else attribute.to_python()

    def verbatim(self, *, comments: bool = True) -> str:
        """Reads from a bracket to its partner without understanding it. Aliases are written out."""
        start = copied = cursor = self.position
        if not self.at(tuple(_CLOSING)):
            raise self.expected("'<'")
        pieces: list[str] = []
        waiting: list[str] = []
        while found := _PIECE.search(self.text, cursor):
            piece, cursor = found[0], found.end()
            self.position = found.start()
            if piece in ("<=", ">=") and waiting[-1:] != [")"]:
                piece, cursor = piece[0], cursor - 1
            if piece in _CLOSING:
                self.descend()
                waiting.append(_CLOSING[piece])
            elif piece == waiting[-1]:
                self.depth -= 1
                waiting.pop()
                if not waiting:
                    self.seek(cursor)
                    return "".join([*pieces, self.text[copied:cursor]])
            elif piece in (")", "]", "}", '"'):
                raise self.expected(repr(waiting[-1]))
            elif piece.startswith("//") and not comments:
                cursor = found.start() + 2
            elif piece.startswith("//") or piece in self.aliases:
                pieces += self.text[copied : found.start()], self._expand_alias(piece)
                copied = cursor
        raise self.error("this bracket is never closed", start)

    def _expand_alias(self, piece: str) -> str:
        if piece not in self.aliases:
            return ""
        self._grow(self.aliases[piece].length)
        value = self._use_alias()
        return f"loc({spell_location(value)})" if isinstance(value, Location) else str(value)

    def define_alias(self) -> None:
        """Reads `#name = attribute` or `!name = type`."""
        start, expanded = self.position, self._expanded
        name = self.take(ALIAS, "the name of an alias, without a dot")[0]
        if name in self.aliases:
            raise self.error(f"the alias {name} is defined twice", start)
        self.expect("=")
        self.deepest = 0
        value: Uniqued | Location
        if name[0] == "!":
            value = self.type()
        else:
            value = self.location() if self.accept_word("loc") else self.attribute()
        self._grow(self._expanded - expanded)
        length = self.end - start + self._expanded - expanded
        self.aliases[name] = _Alias(value, length, self.deepest)

    def _grow(self, characters: int) -> None:
        self._growth += characters
        if self._growth > _MAX_ALIAS_GROWTH + 16 * len(self.text):
            raise self.error("the aliases stand for too much text")

    def _use_alias(self) -> Uniqued | Location:
        start, name = self.position, self.take(ALIAS, "an alias")[0]
        alias = self.aliases.get(name)
        if alias is None:
            raise self.error(f"the alias {name} is not defined", start)
        self.descend(alias.depth)
        self.depth -= alias.depth
        self._expanded += alias.length
        return alias.value

    def location(self) -> Location:
        """Reads what follows the word `loc`."""
        self.expect("(")
        location = self._place()
        self.expect(")")
        return location

    def _place(self) -> Location:
        start = self.position
        if self.at("#"):
            value = self._use_alias()
            if not isinstance(value, Location):
                raise self.error("this alias is not a location", start)
            return value
        if self.accept_word("unknown"):
            return UNKNOWN
        if self.accept_word("fused"):
            note = self.verbatim() if self.at("<") else ""
            parts = self.items("[", self._place, "]")
            if not note:
                return FusedLocation.of(parts)
            listed = ", ".join(map(spell_location, parts))
            return _foreign(next(iter(parts), UNKNOWN), f"fused{note}[{listed}]")
        self.descend()
        location = self._call_site() if self.accept_word("callsite") else self._file_or_name()
        self.depth -= 1
        return location

    def _call_site(self) -> Location:
        self.expect("(")
        callee = self._place()
        self.expect("at")
        caller = self._place()
        self.expect(")")
        return _foreign(callee, f"callsite({spell_location(callee)} at {spell_location(caller)})")

    def _file_or_name(self) -> Location:
        start = self.position
        if not self.at('"'):
            raise self.expected("a location")
        text = self.string()
        if self.accept(":"):
            place = Location(text, self.integer(), self.integer() if self.accept(":") else 0)
            if not self.accept_word("to"):
                return place
            head = spell_location(place)
            line = "" if self.at(":") else self.integer()
            self.expect(":")
            return _foreign(place, f"{head} to {line}:{self.integer()}")
        if not self.at("("):
            return Location(name=text)
        name, inner = self.text[start : self.end], self.location()
        named = Location(inner.file, inner.line, inner.column, text)
        if inner.name or type(inner) is not Location:
            return _foreign(named, f"{name}({spell_location(inner)})")
        return named

    def resource(self, name: str) -> Array | None:
        """The bytes that the text, or the weights given with it, hold under `name`."""
        if self._resources and name in self._resources:
            return self._resources[name]
        try:
            found = resource_in(self.metadata, self.foundation.literal_dialect, name)
        except ValueError:
            raise LectError(f"the resource {name!r} is not a hexadecimal string") from None
        if found is None and self._resources is not None and OWN_RESOURCE.fullmatch(name):
            raise LectError(f"the weights have no tensor {name!r}")
        return found


def _foreign(nearest: Location, text: str) -> Location:
    return ForeignLocation(nearest.file, nearest.line, nearest.column, nearest.name, text)
