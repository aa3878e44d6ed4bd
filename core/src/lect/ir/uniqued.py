"""What types and attributes have in common: immutable objects that exist once in a context."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from contextvars import ContextVar
from enum import Enum
from typing import Any, ClassVar, NoReturn, Self, TypeVar

from lect.callbacks import raised
from lect.errors import DeclarationError, LectError
from lect.ir.context import IrContext
from lect.ir.storage import AbstractType, DialectBase, TypeId, TypeStorage, get_type_name

T = TypeVar("T")

BARE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_$.]*")

# Set while a program is printed. A `spelling` formats what it holds with plain `str`, and through
# this still gets the aliases and the resource names of that text.
active_spellings: ContextVar[Mapping[Uniqued, str] | None] = ContextVar("spellings", default=None)


class Uniqued:
    """What types and attributes have in common. Annotated fields are the parameters."""

    Storage: ClassVar[type[TypeStorage]] = TypeStorage
    interned: ClassVar[bool] = True
    """False for large data, which is freed with its last user and is equal only to itself."""
    mnemonic: ClassVar[str]
    """Its name in a text. By default that of the class, in snake case."""
    dialect_class: ClassVar[type[DialectBase]]
    fields: ClassVar[Mapping[str, Any]] = {}
    _sigil: ClassVar[str] = ""
    """What the default spelling starts with: `!` for a type, and `#` for an attribute."""

    storage: TypeStorage
    ir_context: IrContext
    """The context that it belongs to."""
    _text: str

    def __init__(self, *parameters: Any, **named: Any) -> None:
        raise LectError(f"use {type(self).__name__}.get(ctx, ...) to make one")

    @classmethod
    def get(cls, ctx: IrContext, *parameters: Any, **named: Any) -> Self:
        """The one object of this class with these parameters in `ctx`."""
        if named or len(parameters) != len(cls.fields):
            parameters = cls._bind(parameters, named)
        try:
            storage = cls.Storage(*parameters)
            key: Any = (cls, storage.key()) if cls.interned else None
            found: Any = ctx.uniqued.get(key)
        except TypeError as error:
            raise LectError(f"{cls.__name__}.get cannot take these parameters: {error}") from None
        except AttributeError:
            if hasattr(ctx, "uniqued"):
                raise
            raise LectError(f"{cls.__name__}.get takes a context first, not {ctx!r}") from None
        if found is None:
            given = storage.parameters = getattr(storage, "parameters", ())
            found = cls._create(ctx, storage)
            # setdefault is atomic, so threads that race here agree on one object.
            if cls.interned and storage.parameters is not given:
                converted: Any = cls, storage.key()
                found = ctx.uniqued.setdefault(converted, found)
            if cls.interned:
                found = ctx.uniqued.setdefault(key, found)
        return found  # type: ignore[no-any-return]

    @classmethod
    def _bind(cls, parameters: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        if not cls.fields and cls.Storage is not TypeStorage and not named:
            return parameters
        try:
            bound = inspect.Signature([f.parameter for f in cls.fields.values()]).bind(
                *parameters, **named
            )
        except TypeError as error:
            raise LectError(f"{cls.__name__}({', '.join(cls.fields)}): {error}") from None
        bound.apply_defaults()
        return bound.args

    @classmethod
    def _create(cls, ctx: IrContext, storage: TypeStorage) -> Self:
        storage.abstract_type = ctx.abstract_types.get(TypeId(cls)) or cls._register(ctx)
        self, assign = object.__new__(cls), object.__setattr__
        assign(self, "storage", storage)
        assign(self, "ir_context", ctx)
        converted = False
        for (name, field), value in zip(cls.fields.items(), storage.parameters, strict=False):
            checked = field.checked(value, ctx)
            assign(self, name, checked)
            converted |= checked is not value
        if converted:
            storage.parameters = tuple([getattr(self, name) for name in cls.fields])
        try:
            self.verify()
        except LectError:
            raise
        except Exception as error:
            raise raised(f"{cls.__name__}.verify", error) from error
        return self

    @classmethod
    def _register(cls, ctx: IrContext) -> AbstractType:
        if "dialect_class" not in cls.__dict__:
            decorator = "type" if cls._sigil == "!" else "attribute"
            raise DeclarationError(
                f"{get_type_name(cls)} belongs to no dialect; mark it with @YourDialect.{decorator}"
            )
        return AbstractType.get(TypeId(cls), ctx.get_or_register_dialect(cls.dialect_class))

    @classmethod
    def _coerce(cls, value: Any, ctx: IrContext) -> Any:
        """What a value stands for where an annotation asks for this class."""
        return value

    def verify(self) -> None:
        """Override this to raise a `LectError` for parameters that make no sense."""

    def spelling(self) -> str:
        """The text form. By default it is the dialect, the mnemonic and the parameters."""
        parameters = [_spell_parameter(p, self.ir_context) for p in self.storage.parameters]
        name = f"{self._sigil}{self.dialect_class.name}.{self.mnemonic}"
        return f"{name}<{', '.join(parameters)}>" if parameters else name

    @classmethod
    def parse(cls, parser: Any) -> Uniqued:
        """Reads what follows the mnemonic from a `lect.Parser`. Override it with `spelling`."""
        return cls.get(parser.ir_context, *parser.parameters(cls.fields))

    @property
    def abstract_type(self) -> AbstractType:
        return self.storage.abstract_type

    @property
    def type_id(self) -> TypeId:
        return self.storage.abstract_type.type_id

    @property
    def dialect(self) -> DialectBase:
        return self.storage.abstract_type.dialect

    @classmethod
    def classof(cls, candidate: object) -> bool:
        return isinstance(candidate, cls)

    def isa(self, cls: type) -> bool:
        return isinstance(self, cls)

    def dyn_cast(self, cls: type[T]) -> T | None:
        return self if isinstance(self, cls) else None

    def interface(self, interface: type[T]) -> T | None:
        """This object as `interface`, by inheritance or by what a dialect attached to its class."""
        if isinstance(self, interface):
            return self
        model = self.ir_context.attached_model(type(self), interface)
        return model(self) if model else None

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise LectError(f"{self} is shared by all its users and cannot be changed")

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        spellings = active_spellings.get()
        if spellings is not None:
            return spellings[self]
        try:
            return self._text
        except AttributeError:
            object.__setattr__(self, "_text", self.spelling())
            return self._text


def _spell_parameter(value: Any, ctx: IrContext) -> str:
    if isinstance(value, Enum):
        words = (word for word, member in enum_words(type(value)).items() if member is value)
        return next(words, None) or _spell_parameter(value.value, ctx)
    if isinstance(value, tuple):
        return f"[{', '.join(_spell_parameter(item, ctx) for item in value)}]"
    return repr(value if isinstance(value, Uniqued) else ctx.foundation.attribute(value))


def enum_words(cls: type[Enum]) -> dict[str, Enum]:
    """The word for each member: its name, in lower case where that keeps them all apart."""
    members = {
        name: member for name, member in cls.__members__.items() if BARE_NAME.fullmatch(name)
    }
    lowered = {name.lower(): member for name, member in members.items()}
    return lowered if len(lowered) == len(members) else members
