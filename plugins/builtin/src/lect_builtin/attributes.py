"""The attributes for Python's plain values."""

from __future__ import annotations

from typing import Any

import lect
from lect_builtin.dialects import BuiltinDialect, LectDialect
from lect_builtin.literals import quoted


class _Literal(lect.Attribute):
    value: Any

    def to_python(self) -> Any:
        return self.value


@BuiltinDialect.attribute
class BoolAttr(_Literal):
    def spelling(self) -> str:
        return "true" if self.value else "false"


@BuiltinDialect.attribute
class IntegerAttr(_Literal):
    type: lect.Type

    def spelling(self) -> str:
        return f"{self.value} : {self.type}"


@BuiltinDialect.attribute
class FloatAttr(_Literal):
    type: lect.Type

    def spelling(self) -> str:
        return f"{self.value!r} : {self.type}"


@BuiltinDialect.attribute
class StringAttr(_Literal):
    def spelling(self) -> str:
        return quoted(self.value)


@BuiltinDialect.attribute
class SymbolRefAttr(_Literal):
    def spelling(self) -> str:
        return f"@{quoted(self.value)}"


@BuiltinDialect.attribute
class TypeAttr(_Literal):
    def spelling(self) -> str:
        return str(self.value)


@LectDialect.attribute
class SizeAttr(_Literal):
    """A size that is not a constant."""

    def spelling(self) -> str:
        return f"#lect.size<{quoted(str(self.value))}>"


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
class DictionaryAttr(lect.Attribute):
    entries: tuple[tuple[str, lect.Attribute], ...]

    def to_python(self) -> dict[str, Any]:
        return {name: item.to_python() for name, item in self.entries}

    def spelling(self) -> str:
        return f"{{{', '.join(f'{quoted(name)} = {item}' for name, item in self.entries)}}}"
