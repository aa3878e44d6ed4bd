"""Types and attributes, whose annotated fields are their parameters."""

from __future__ import annotations

import inspect
from typing import Any

from lect.ir.context import IrContext
from lect.ir.fields import read_fields
from lect.ir.uniqued import Uniqued


class _WithFields(Uniqued):
    def __init_subclass__(cls) -> None:
        if inspect.get_annotations(cls):
            cls.fields = read_fields(cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_default_context, (type(self), self.storage.parameters)


def _in_default_context(cls: type[Uniqued], parameters: tuple[Any, ...]) -> Uniqued:
    return cls.get(IrContext.instance(), *parameters)


class Type(_WithFields):
    """The type of a value. Declare one with `@Dialect.type`, and make one with `get`."""

    _sigil = "!"


class Attribute(_WithFields):
    """Constant data on an op. Declare one with `@Dialect.attribute`, and make one with `get`."""

    _sigil = "#"

    def to_python(self) -> Any:
        """What an op's function receives for this attribute: by default, the attribute itself."""
        return self
