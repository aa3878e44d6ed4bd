"""The attributes for Python's plain values."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
from lect import LectError, Printer
from lect_builtin.dialects import BuiltinDialect, LectDialect
from lect_builtin.numerals import fitted, rounded, spell_number
from lect_builtin.scalars import Float64Type, Int64Type, ScalarType


class _LiteralAttr(lect.Attribute):
    value: Any

    def to_python(self) -> Any:
        return self.value


@BuiltinDialect.attribute
class BoolAttr(_LiteralAttr):
    value: bool

    def spelling(self) -> str:
        return "true" if self.value else "false"


@BuiltinDialect.attribute
class IntegerAttr(_LiteralAttr):
    value: int
    type: ScalarType

    def verify(self) -> None:
        if self.type.kind not in "iu" or fitted(self.value, self.type) != self.value:
            raise LectError(f"{self.value} does not fit in {self.type}")

    def spelling(self) -> str:
        return (
            str(self.value) if isinstance(self.type, Int64Type) else f"{self.value} : {self.type}"
        )


class _FloatStorage(lect.TypeStorage):
    """Holds a NumPy scalar of the type itself: going through `float` can change a NaN's bits."""

    def __init__(self, value: Any, type: ScalarType) -> None:
        if not isinstance(type, ScalarType) or type.kind != "f":
            raise LectError(f"{type} is not a float type")
        exact = isinstance(value, np.generic) and value.dtype == type.dtype
        super().__init__(value if exact else rounded([float(value)], type)[0], type)


@BuiltinDialect.attribute
class FloatAttr(_LiteralAttr):
    Storage = _FloatStorage

    type: ScalarType

    def to_python(self) -> float:
        return float(self.value)

    def spelling(self) -> str:
        text = spell_number(self.value)
        implied = isinstance(self.type, Float64Type) and "x" not in text
        return text if implied else f"{text} : {self.type}"


@BuiltinDialect.attribute
class StringAttr(_LiteralAttr):
    value: str

    def spelling(self) -> str:
        return Printer.string(self.value)


@BuiltinDialect.attribute
class SymbolRefAttr(_LiteralAttr):
    value: str

    def spelling(self) -> str:
        return f"@{Printer.name(self.value)}"


@BuiltinDialect.attribute
class TypeAttr(_LiteralAttr):
    value: lect.Type

    def spelling(self) -> str:
        return str(self.value)


@LectDialect.attribute
class SizeAttr(_LiteralAttr):
    """A size that is not a constant."""

    value: lect.Dim

    def spelling(self) -> str:
        return f"#lect.size<{Printer.string(str(self.value))}>"

    @classmethod
    def parse(cls, parser: lect.Parser) -> lect.Attribute:
        parser.expect("<")
        size = lect.sizes.parse(parser.string())
        parser.expect(">")
        return parser.foundation.attribute(size)


@BuiltinDialect.attribute
class UnitAttr(lect.Attribute):
    """Stands for None inside a list."""

    def to_python(self) -> None:
        return None

    def spelling(self) -> str:
        return "unit"


@BuiltinDialect.attribute
class ArrayAttr(lect.Attribute):
    items: tuple[lect.Attribute, ...]

    def to_python(self) -> tuple[Any, ...]:
        return tuple([item.to_python() for item in self.items])

    def spelling(self) -> str:
        return f"[{', '.join(map(str, self.items))}]"


@BuiltinDialect.attribute
class NumberArrayAttr(lect.Attribute):
    """MLIR's `array<i32: 1, 2>`."""

    type: ScalarType
    numbers: np.ndarray[Any, Any]

    def to_python(self) -> tuple[Any, ...]:
        return tuple(self.numbers.tolist())

    def spelling(self) -> str:
        numbers = ", ".join(map(spell_number, self.numbers))
        return f"array<{self.type}: {numbers}>" if numbers else f"array<{self.type}>"


@BuiltinDialect.attribute
class DictionaryAttr(lect.Attribute):
    entries: tuple[tuple[str, lect.Attribute], ...]

    def verify(self) -> None:
        if not all(name for name, _ in self.entries):
            raise LectError("the name of an attribute cannot be empty")

    def to_python(self) -> dict[str, Any]:
        return {name: item.to_python() for name, item in self.entries}

    def spelling(self) -> str:
        return Printer.dictionary(dict(self.entries))


@BuiltinDialect.attribute
class ForeignAttr(lect.Attribute):
    """An attribute that no plugin gives, kept as its text."""

    text: str

    def spelling(self) -> str:
        return self.text
