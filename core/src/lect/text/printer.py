"""Prints ops, in MLIR's generic form or in the readable one."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from lect.errors import LectError
from lect.files.mapping import check_unchanged
from lect.ir.context import IrContext
from lect.ir.op_interfaces import IsolatedFromAbove
from lect.ir.op_kind import OpKind
from lect.ir.operation import Block, Operation, Region, Value
from lect.ir.storage import DialectBase
from lect.ir.types import Attribute, Type
from lect.ir.uniqued import active_spellings
from lect.location import Location
from lect.text.source import Array, Source, spell_metadata
from lect.text.spelling import Spellings, bare_or_quoted, quoted, spell_dictionary, spell_location
from lect.text.syntax import NAMES, PROPERTIES, OpSyntax, names_of

_MAX_EMBEDDED = 64 << 10


class _Printable(Protocol):
    """What is printed of a `Program`."""

    module: Operation
    source: Source

    @property
    def ir_context(self) -> IrContext: ...


class _Numbering(dict[Value[Any], str]):
    """Gives each value its name when it is first mentioned."""

    results = arguments = 0

    def __missing__(self, value: Value[Any]) -> str:
        if type(value.owner) is Block:
            name = self[value] = f"%arg{self.arguments}"
            self.arguments += 1
        else:
            name = self[value] = f"%{self.results}"
            self.results += 1
        return name


class Printer:
    """Prints one program, once. Ops with a syntax of their own are handed this."""

    string = staticmethod(quoted)
    name = staticmethod(bare_or_quoted)
    dictionary = staticmethod(spell_dictionary)

    def __init__(
        self, program: _Printable, *, generic: bool = False, locations: bool | None = None
    ) -> None:
        self._program = program
        self._generic = generic
        self._locations = program.source.shows_locations if locations is None else locations
        self._spellings = Spellings({key for _, _, key in program.source.metadata})
        self._values = _Numbering()
        self._labels: dict[Block, str] = {}
        self._op_names: dict[OpKind, str] = {}
        self._indent = ""
        self._pieces: list[str] = []

    def write(self, text: str) -> None:
        """Adds to the text. `region` writes too; the other methods give strings."""
        self._pieces.append(text)

    def text(self, *, weights: bool | None = None) -> str:
        program = self._program
        token = active_spellings.set(self._spellings)
        try:
            for alias, item in program.source.aliases.items():
                self.write(f"{alias} = {item}\n")
                self._spellings[item] = alias
            self._operation(program.module)
        except RecursionError:
            raise LectError("the program is nested too deeply to be printed") from None
        finally:
            active_spellings.reset(token)
        arrays = {name: array for name, array in self.resources.items() if array is not None}
        for array in arrays.values():
            check_unchanged(array)
        if weights is None:
            weights = sum(array.nbytes for array in arrays.values()) <= _MAX_EMBEDDED
        group = program.ir_context.foundation.literal_dialect
        self.write(spell_metadata(program.source.metadata, group, arrays if weights else {}))
        return "".join(self._pieces)

    @property
    def resources(self) -> Mapping[str, Array | None]:
        """The large constants that the text names. None is one that a text came without."""
        return self._spellings.resources

    @property
    def dialects(self) -> list[DialectBase]:
        """The dialects of the ops, types and attributes in the text."""
        of_ops = {kind.definition.dialect.name for kind in self._op_names if kind.definition}
        names = sorted(of_ops | self._spellings.dialects)
        return [self._program.ir_context.get_or_register_dialect(name) for name in names]

    @staticmethod
    def resource_name(array: Array | None, name: str = "") -> str:
        """What the text being printed calls a large constant. Another text called it `name`."""
        spellings = active_spellings.get()
        if isinstance(spellings, Spellings):
            return spellings.resource_name(array, name)
        return name or "weights"

    def values(self, values: Sequence[Value]) -> str:
        """Their names, such as `%0, %arg1`."""
        return ", ".join(map(self._values.__getitem__, values))

    def types(self, values: Sequence[Value]) -> str:
        """Their types, separated by commas."""
        spellings = self._spellings
        return ", ".join([spellings[value.type] for value in values])

    @staticmethod
    def result_types(types: Sequence[Type]) -> str:
        """One type as it is, and any other number, or a function's type, in parentheses."""
        text = ", ".join(map(repr, types))
        return text if len(types) == 1 and text[0] != "(" else f"({text})"

    def attributes(self, op: Operation, without: Collection[str] = (), prefix: str = " ") -> str:
        """`prefix` and the `{...}` of an op, with the names of its values; nothing if empty."""
        entries = {name: a for name, a in op.attributes.items() if name not in without}
        named = op.regions or any(value.names for value in op.results)
        if named and (names := names_of(op)):
            entries[NAMES] = op.ir_context.foundation.attribute(names)
        return prefix + spell_dictionary(entries) if entries else ""

    def argument(self, value: Value, attributes: str = "") -> str:
        """`%name: type`, for an argument of a block."""
        places = value.owner.argument_locations if isinstance(value.owner, Block) else None
        location = self._location(places[value]) if places and value in places else ""
        return f"{self._values[value]}: {value.type}{attributes}{location}"

    def region(self, region: Region, *, shows_entry: bool = True) -> None:
        """Writes `{...}`. Without `shows_entry`, the caller has shown the first block's head."""
        indent = self._indent
        self._indent += "  "
        self.write("{\n")
        self._labels.update({block: f"^bb{at}" for at, block in enumerate(region.blocks)})
        for at, block in enumerate(region.blocks):
            if at or (shows_entry and (block.arguments or block.first is None)):
                arguments = ", ".join(map(self.argument, block.arguments))
                self.write(f"{indent}^bb{at}" + (f"({arguments}):\n" if arguments else ":\n"))
            for op in block:
                self._operation(op)
        self._indent = indent
        self.write(indent + "}")

    def _operation(self, op: Operation) -> None:
        kind, values, results = op.kind, self._values, op.results
        name = self._op_names.get(kind) or self._name_of(kind)
        head = f"{self._indent}{self.values(results)} = " if results else self._indent
        if op.regions or op.successors or OpSyntax in kind.interfaces or not kind.definition:
            counts = values.results, values.arguments
            self.write(head)
            self._in_full(op, name)
            if IsolatedFromAbove in kind.interfaces and not op.operands:
                values.results, values.arguments = counts
        else:
            plain = not op.attributes and len(results) == 1 and not results[0].names
            attributes = "" if plain else self.attributes(op)
            signature = self._signature(op, name[0] == '"')
            self.write(f"{head}{name}({self.values(op.operands)}){attributes}{signature}")
        self.write(self._location(op.location) + "\n" if self._locations else "\n")

    def _name_of(self, kind: OpKind) -> str:
        generic = self._generic or not kind.definition or OpSyntax in kind.interfaces
        name = self._op_names[kind] = (quoted if generic else bare_or_quoted)(kind.name)
        return name

    def _in_full(self, op: Operation, name: str) -> None:
        syntax = op.interface(OpSyntax)
        if syntax and not self._generic and not op.successors and syntax.print(self):
            return
        self.write(f"{name}({self.values(op.operands)})")
        if op.successors:
            self.write(f"[{', '.join(self._labels.get(b, '^unknown') for b in op.successors)}]")
        properties: Mapping[str, Attribute] = syntax.properties() if syntax else {}
        if properties:
            self.write(f" <{spell_dictionary(properties)}>")
        elif PROPERTIES in op.attributes:
            self.write(f" <{op.attributes[PROPERTIES]}>")
        generic = name[0] == '"'
        if generic:
            self._regions(op)
        self.write(self.attributes(op, (*properties, PROPERTIES)) + self._signature(op, generic))
        if not generic:
            self._regions(op)

    def _regions(self, op: Operation) -> None:
        for at, region in enumerate(op.regions):
            self.write(", " if at else " (")
            self.region(region)
        if op.regions:
            self.write(")")

    def _signature(self, op: Operation, generic: bool) -> str:
        results = self.types(op.results)
        if len(op.results) != 1 or results[0] == "(":
            results = f"({results})"
        if generic:
            return f" : ({self.types(op.operands)}) -> {results}"
        return f" : {results}" if op.results else ""

    def _location(self, location: Location) -> str:
        return f" loc({spell_location(location)})" if self._locations else ""
