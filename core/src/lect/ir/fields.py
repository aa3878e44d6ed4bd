"""Reads the parameters of a type or attribute from the annotations of its class."""

from __future__ import annotations

import inspect
import math
import typing
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from lect.errors import DeclarationError, LectError
from lect.ir.context import IrContext
from lect.ir.conversion import check_default, classes_in, converter_for
from lect.ir.uniqued import Uniqued, enum_words
from lect.location import caller_frame, caller_location

_REQUIRED = inspect.Parameter.empty
_RESERVED = {"to_python", *dir(Uniqued), *inspect.get_annotations(Uniqued)}


class Field:
    """One parameter of a class of types or attributes."""

    def __init__(self, owner: type, name: str, hint: Any, default: Any) -> None:
        self.parameter = inspect.Parameter(
            name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=hint
        )
        self._title = f"{owner.__name__}: the parameter {name!r}"
        self._convert = converter_for(hint, name)
        classes = classes_in(hint)
        self._attributes = tuple(cls for cls in classes if getattr(cls, "_sigil", "") == "#")
        # Most values are of the annotated class already, and need no converting.
        self._plain = hint if hint in (int, str, bytes, bool, float) else None
        self._uniqued = hint if isinstance(hint, type) and issubclass(hint, Uniqued) else ()
        self.list_depth = _list_depth(hint) if self._attributes else math.inf
        """Past this many brackets, a list in a text is an attribute and not a tuple."""
        self.is_enum = isinstance(hint, type) and issubclass(hint, Enum)
        self.words = {
            word: member
            for cls in classes
            if issubclass(cls, Enum)
            for word, member in {**enum_words(cls), **cls.__members__}.items()
        }
        """The members of enums that a text may name by a bare word here."""
        check_default(name, hint, default)

    def takes(self, attribute: Uniqued) -> bool:
        """Whether this holds such an attribute as it is, and not its Python value."""
        return isinstance(attribute, self._attributes)

    def checked(self, value: Any, ctx: IrContext) -> Any:
        if type(value) is self._plain:
            return value
        try:
            if isinstance(value, self._uniqued):
                return _frozen(value, ctx)
            return _frozen(self._convert(value, ctx), ctx)
        except TypeError as error:
            raise LectError(f"{self._title} {error}") from None


def _list_depth(hint: Any) -> int:
    inner = max(map(_list_depth, typing.get_args(hint)), default=0)
    return inner + (typing.get_origin(hint) in (tuple, list, Sequence))


def _frozen(value: Any, ctx: IrContext) -> Any:
    if isinstance(value, Uniqued):
        if value.ir_context is not ctx:
            raise LectError(f"{value} belongs to another context")
    elif type(value) in (list, tuple):
        return tuple([_frozen(item, ctx) for item in value])
    elif isinstance(value, np.ndarray) and value.flags.writeable:
        value = value.copy()
        value.flags.writeable = False
    return value


def read_fields(cls: type[Uniqued]) -> dict[str, Field]:
    """The fields of a class that is being defined: those of its base, then its own."""
    fields = dict(cls.fields)
    frame = caller_frame()
    scope = {**(frame.f_locals if frame else {}), cls.__name__: cls}
    try:
        for name, annotation in inspect.get_annotations(cls).items():
            if "ClassVar" in str(annotation):
                continue
            if name in _RESERVED:
                raise LectError(f"{name!r} cannot name a field, since lect uses that name")
            holder = type("Holder", (), {"__annotations__": {name: annotation}})
            hint = typing.get_type_hints(holder, frame.f_globals if frame else {}, scope)[name]
            fields[name] = Field(cls, name, hint, cls.__dict__.get(name, _REQUIRED))
            if isinstance(getattr(cls, name, None), property):
                setattr(cls, name, None)  # An inherited property would hide the field.
        inspect.Signature([field.parameter for field in fields.values()])
    except (LectError, NameError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise DeclarationError(f"{cls.__name__}: {error}", caller_location()) from None
    return fields
