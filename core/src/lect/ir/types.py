"""Types and attributes: immutable objects that exist once in a context."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar

from lect.errors import DeclarationError, LectError
from lect.ir.storage import AbstractType, TypeId, TypeStorage, get_type_name

if TYPE_CHECKING:
    from lect.context import IrContext
    from lect.dialect import Dialect

T = TypeVar("T")


class Uniqued:
    """What types and attributes have in common. Annotated fields are the parameters."""

    Storage: ClassVar[type[TypeStorage]] = TypeStorage
    interned: ClassVar[bool] = True
    """False for large data, which is freed with its last user and is equal only to itself."""
    mnemonic: ClassVar[str]
    dialect_class: ClassVar[type[Dialect]]
    fields: ClassVar[tuple[str, ...]] = ()
    _signature: ClassVar[inspect.Signature] = inspect.Signature()

    storage: TypeStorage
    ir_context: IrContext
    _text: str

    def __init_subclass__(cls) -> None:
        parameters = dict(cls._signature.parameters)
        for name, annotation in inspect.get_annotations(cls).items():
            if "ClassVar" not in str(annotation):
                default = cls.__dict__.get(name, inspect.Parameter.empty)
                kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
                parameters[name] = inspect.Parameter(name, kind, default=default)
        cls.fields = tuple(parameters)
        cls._signature = inspect.Signature(list(parameters.values()))

    def __init__(self) -> None:
        raise LectError(f"use {type(self).__name__}.get(ctx, ...) to make one")

    @classmethod
    def get(cls, ctx: IrContext, *parameters: Any, **named: Any) -> Self:
        """The one object of this class with these parameters in `ctx`."""
        if named or len(parameters) != len(cls.fields):
            parameters = cls._bind(parameters, named)
        storage = cls.Storage(*parameters)
        if not cls.interned:
            return cls._create(ctx, storage)
        try:
            key: Any = cls, storage.key()
            found = ctx.uniqued.get(key)
        except TypeError as error:
            raise LectError(f"the parameters of {cls.__name__} must be hashable: {error}") from None
        if found is None:
            # setdefault is atomic, so threads that race here agree on one object.
            found = ctx.uniqued.setdefault(key, cls._create(ctx, storage))
        return found  # type: ignore[return-value]

    @classmethod
    def _bind(cls, parameters: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        if not cls.fields and cls.Storage is not TypeStorage and not named:
            return parameters
        try:
            bound = cls._signature.bind(*parameters, **named)
        except TypeError as error:
            raise LectError(f"{cls.__name__}.get: {error}") from None
        bound.apply_defaults()
        return bound.args

    @classmethod
    def _create(cls, ctx: IrContext, storage: TypeStorage) -> Self:
        if "dialect_class" not in cls.__dict__:
            raise DeclarationError(f"{get_type_name(cls)} belongs to no dialect")
        dialect = ctx.get_or_register_dialect(cls.dialect_class)
        storage.abstract_type = AbstractType.get(TypeId(cls), dialect)
        self = object.__new__(cls)
        values = [_frozen(value, ctx) for value in getattr(storage, "parameters", ())]
        self.__dict__.update(zip(cls.fields, values, strict=False), storage=storage, ir_context=ctx)
        self.verify()
        return self

    def verify(self) -> None:
        """Override this to raise a `LectError` for parameters that make no sense."""

    def spelling(self) -> str:
        """The text form. By default it is the dialect, the mnemonic and the parameters."""
        from lect.text.printer import default_spelling

        return default_spelling(self)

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

    def __repr__(self) -> str:
        try:
            return self._text
        except AttributeError:
            return self.__dict__.setdefault("_text", self.spelling())  # type: ignore[no-any-return]


def _frozen(value: Any, ctx: IrContext) -> Any:
    if type(value) in (list, tuple):
        return tuple(_frozen(item, ctx) for item in value)
    if isinstance(value, Uniqued) and value.ir_context is not ctx:
        raise LectError(f"{value} belongs to another context")
    return value


class Type(Uniqued):
    """The type of a value. Declare one with `@Dialect.type`, and make one with `get`."""


class Attribute(Uniqued):
    """Constant data on an op. Declare one with `@Dialect.attribute`, and make one with `get`."""

    def to_python(self) -> Any:
        """What an op's function receives for this attribute: by default, the attribute itself."""
        return self
