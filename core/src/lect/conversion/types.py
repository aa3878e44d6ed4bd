"""Converts types, also where they stand inside others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from lect.conversion.rules import TypeConversion
from lect.errors import LectError
from lect.ir.types import Type

MAX_LEVELS = 16


class TypeConverter:
    """A type may convert to one that converts further. Its level is the length of that chain.

    With `key -> (polynomial, polynomial)` and `polynomial -> tensor`, a key has level 2, a
    polynomial 1 and a tensor 0. One level is converted at a time, from the top, so that what the
    conversion of an op is given does not depend on the rest of the program.
    """

    def __init__(self, conversions: Mapping[Any, TypeConversion]) -> None:
        self._conversions = conversions
        self._targets: dict[Type, Type | tuple[Type, ...]] = {}
        self._levels: dict[Type, int] = {}

    def conversion(self, type: Type) -> TypeConversion | None:
        classes = type.__class__.__mro__
        return next((self._conversions[cls] for cls in classes if cls in self._conversions), None)

    def level(self, type: Type, depth: int = 0) -> int:
        if type not in self._levels:
            if depth == MAX_LEVELS:
                raise LectError(f"the conversion of {type} does not come to an end")
            if (target := self._target(type)) is type:
                level = max([self.level(part, depth) for part in parts_of(type)], default=0)
            else:
                level = 1 + max([self.level(t, depth + 1) for t in listed(target)], default=0)
            self._levels[type] = level
        return self._levels[type]

    def convert(self, type: Type, level: int) -> Type | tuple[Type, ...]:
        """What `type` becomes when the types of `level` are converted."""
        if not level or self.level(type) != level:
            return type
        if (target := self._target(type)) is not type:
            return target
        if hasattr(type, "inputs") and hasattr(type, "results"):  # A function's, where N fit for 1.
            ends = [[self.convert(t, level) for t in end] for end in (type.inputs, type.results)]
            parameters = [[t for group in end for t in listed(group)] for end in ends]
        else:
            parameters = self.convert_parameter(type.storage.parameters, level, type)
        try:
            return type.get(type.ir_context, *parameters)
        except LectError as error:
            raise LectError(f"{type} cannot be converted: {error.message}") from None

    def convert_parameter(self, value: Any, level: int, holder: object) -> Any:
        """A parameter of a type, or an attribute's value, in which each type must stay one."""
        if isinstance(value, tuple):
            return tuple([self.convert_parameter(item, level, holder) for item in value])
        if not isinstance(value, Type):
            return value
        types = listed(self.convert(value, level))
        if len(types) != 1:
            raise LectError(f"{holder} cannot hold the {len(types)} types that {value} converts to")
        return types[0]

    def _target(self, type: Type) -> Type | tuple[Type, ...]:
        if type not in self._targets:
            conversion = self.conversion(type)
            self._targets[type] = conversion(type) if conversion else type
        return self._targets[type]


def listed(converted: Any) -> tuple[Any, ...]:
    return converted if isinstance(converted, tuple) else (converted,)


def parts_of(type: Type) -> Iterator[Type]:
    """The types among the parameters of a type."""
    pending = list(type.storage.parameters)
    while pending:
        if isinstance(item := pending.pop(), tuple):
            pending += item
        elif isinstance(item, Type):
            yield item
