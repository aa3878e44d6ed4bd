"""What the printer and the parser agree on about ops."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lect.errors import LectError
from lect.ir.op_interfaces import Interface
from lect.ir.operation import Operation, Value
from lect.ir.types import Attribute

PROPERTIES = ""
"""The key in `attributes` for the properties of an unregistered op. No attribute has this name."""

NAMES = "lect.names"
"""Carries `Value.names` through a text, since MLIR drops the names of SSA values."""


class OpSyntax(Interface):
    """Gives an op a readable form of its own, in place of the one that every op has.

    `print` is handed a `lect.Printer`, and `parse` a `lect.Parser`. For `my.flip %x : i8`:

        def print(self, printer):
            op = self.subject
            printer.write(f"{op.name} {printer.values(op.operands)}")
            printer.write(f"{printer.attributes(op)} : {op.result.type}")
            return True

        @classmethod
        def parse(cls, parser):
            x = parser.operand()
            attributes = parser.dictionary() if parser.at("{") else {}
            parser.expect(":")
            return parser.create([x], [parser.type()], attributes)
    """

    def properties(self) -> Mapping[str, Attribute]:
        """The attributes that the generic form shows as properties, in `<{...}>`."""
        return {}

    def print(self, printer: Any) -> bool:
        """Writes the op from its name on. Gives False, having written nothing, if it cannot."""
        raise NotImplementedError

    @classmethod
    def parse(cls, parser: Any) -> Operation:
        """Reads what follows the op's name, and gives the op that `parser.create` makes."""
        raise NotImplementedError


def names_of(op: Operation) -> list[str | tuple[str, ...]]:
    """The value of `NAMES`: for each result, then each block argument, its name or names."""
    names = [value.names for value in _defined_by(op)]
    while names and not names[-1]:
        names.pop()
    return [entry[0] if len(entry) == 1 else entry for entry in names]


def take_names(op: Operation) -> None:
    """Moves the attribute `NAMES` to the values that it is about."""
    entries, values = op.attribute(NAMES), _defined_by(op)
    if not isinstance(entries, tuple) or len(entries) > len(values):
        raise LectError(f"{NAMES} must be a list with at most one entry for each value")
    for value, entry in zip(values, entries, strict=False):
        value.names = entry if isinstance(entry, tuple) else (entry,)
        if not all(isinstance(name, str) for name in value.names):
            raise LectError(f"{NAMES} must hold strings")
    op.set_attribute(NAMES, None)


def _defined_by(op: Operation) -> list[Value[Any]]:
    blocks = (block for region in op.regions for block in region.blocks)
    return [*op.results, *(argument for block in blocks for argument in block.arguments)]
