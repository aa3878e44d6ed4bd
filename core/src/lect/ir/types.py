"""Types and attributes: immutable objects that exist once in a context."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar

from lect.callbacks import raised
from lect.errors import DeclarationError, LectError
from lect.ir.storage import AbstractType, TypeId, TypeStorage, get_type_name

if TYPE_CHECKING:
    from lect.context import IrContext
    from lect.dialect import Dialect
    from lect.ops.fields import Field
    from lect.text.parser import Parser
    from lect.text.spelling import Spellings

T = TypeVar("T")

# Set while a program is printed. A `spelling` formats what it holds with plain `str`, and through
# this still gets the aliases and the resource names of that text.
active_spellings: ContextVar[Spellings | None] = ContextVar("spellings", default=None)


class Uniqued:
    """What types and attributes have in common. Annotated fields are the parameters."""

    Storage: ClassVar[type[TypeStorage]] = TypeStorage
    interned: ClassVar[bool] = True
    """False for large data, which is freed with its last user and is equal only to itself."""
    mnemonic: ClassVar[str]
    dialect_class: ClassVar[type[Dialect]]
    fields: ClassVar[Mapping[str, Field]] = {}

    storage: TypeStorage
    ir_context: IrContext
    _text: str

    def __init_subclass__(cls) -> None:
        if inspect.get_annotations(cls):
            from lect.ops.fields import read_fields

            cls.fields = read_fields(cls)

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
            decorator = "type" if issubclass(cls, Type) else "attribute"
            raise DeclarationError(
                f"{get_type_name(cls)} belongs to no dialect; mark it with @YourDialect.{decorator}"
            )
        return AbstractType.get(TypeId(cls), ctx.get_or_register_dialect(cls.dialect_class))

    def verify(self) -> None:
        """Override this to raise a `LectError` for parameters that make no sense."""

    def spelling(self) -> str:
        """The text form. By default it is the dialect, the mnemonic and the parameters."""
        from lect.text.spelling import default_spelling

        return default_spelling(self)

    @classmethod
    def parse(cls, parser: Parser) -> Uniqued:
        """Reads what follows the mnemonic in the text form. Override it along with `spelling`."""
        return cls.get(parser.ir_context, *parser.parameters(cls.fields))

    @property
    def abstract_type(self) -> AbstractType:
        return self.storage.abstract_type

    @property
    def type_id(self) -> TypeId:
        return self.storage.abstract_type.type_id

    @property
    def dialect(self) -> Dialect:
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

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_default_context, (type(self), self.storage.parameters)

    def __repr__(self) -> str:
        spellings = active_spellings.get()
        if spellings is not None:
            return spellings[self]
        try:
            return self._text
        except AttributeError:
            object.__setattr__(self, "_text", self.spelling())
            return self._text


def _in_default_context(cls: type[Uniqued], parameters: tuple[Any, ...]) -> Uniqued:
    from lect.context import IrContext

    return cls.get(IrContext.instance(), *parameters)


class Type(Uniqued):
    """The type of a value. Declare one with `@Dialect.type`, and make one with `get`."""


class Attribute(Uniqued):
    """Constant data on an op. Declare one with `@Dialect.attribute`, and make one with `get`."""

    def to_python(self) -> Any:
        """What an op's function receives for this attribute: by default, the attribute itself."""
        return self
