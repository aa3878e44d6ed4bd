"""The identity of dialects, types and attributes: their kind, and the key of their parameters."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from lect.errors import LectError


def get_type_name(cls: type) -> str:
    """The name of a class with its module, as `module.qualname`."""
    return f"{cls.__module__}.{cls.__qualname__}"


class TypeId(NamedTuple):
    """The identity of a class. Two classes have different ones even if they share a name."""

    cls: type

    @staticmethod
    def get(of: type) -> TypeId:
        if not isinstance(of, type):
            raise LectError(f"TypeId.get takes a class, not {of!r}")
        return TypeId(of)


class DialectBase:
    """What the IR reads of a dialect. `lect.Dialect` adds the decorators that fill its tables."""

    name: ClassVar[str]
    version: ClassVar[int] = 1
    lazy_signatures: ClassVar[bool] = False
    """Whether its own package's ops have their annotations read, and checked, on first use."""
    ops: ClassVar[dict[str, Any]]
    types: ClassVar[dict[str, Any]]
    attributes: ClassVar[dict[str, Any]]
    attachments: ClassVar[list[tuple[Any, Any]]]
    rewrites: ClassVar[list[Any]]
    conversions: ClassVar[list[Any]]

    def __init__(self, ctx: Any) -> None:
        self.ir_context = ctx

    @property
    def id(self) -> TypeId:
        return TypeId(type(self))

    def __repr__(self) -> str:
        return f"<dialect {self.name}>"


class _HasAbstractTypes(Protocol):
    abstract_types: dict[TypeId, AbstractType]


@dataclass(frozen=True, slots=True, eq=False)
class AbstractType:
    """What all the types of one class share within a context."""

    type_id: TypeId
    dialect: DialectBase

    @staticmethod
    def get(type_id: TypeId, dialect: DialectBase) -> AbstractType:
        """Describes a kind of type of `dialect`, once for the dialect's context."""
        known: dict[TypeId, AbstractType] = dialect.ir_context.abstract_types
        return known.get(type_id) or known.setdefault(type_id, AbstractType(type_id, dialect))

    @staticmethod
    def lookup(type_id: TypeId, ctx: _HasAbstractTypes) -> AbstractType:
        try:
            return ctx.abstract_types[type_id]
        except KeyError:
            name = get_type_name(type_id.cls)
            raise LectError(f"{name} is not a registered type of this context") from None


class TypeStorage:
    """The parameters of a type or attribute. Those with equal keys are the identical object.

    A class may name a subclass of this as its `Storage`, to normalise the parameters in
    `__init__` or to choose its own `key`. `TypeStorage(abstract_type)` is a storage of that kind,
    without parameters.
    """

    __slots__ = ("abstract_type", "parameters")

    abstract_type: AbstractType

    def __init__(self, *parameters: Any) -> None:
        if len(parameters) == 1 and type(parameters[0]) is AbstractType:
            self.abstract_type, parameters = parameters[0], ()
        self.parameters = parameters

    def key(self) -> Hashable:
        return exact_key(self.parameters)


def exact_key(value: object) -> Hashable:
    """A key that tells values apart by kind and bits, where `==` would confuse 1, 1.0 and True."""
    kind: Any = type(value)
    if kind is int or kind is str:
        return value
    if type(value) is tuple or type(value) is list:
        return tuple([exact_key(item) for item in value])
    if kind.__hash__ is object.__hash__:  # Equal only to itself, as types and attributes are.
        return value
    if isinstance(value, (np.ndarray, np.generic)):
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, (float, complex)):
        return kind, struct.pack("dd", value.real, value.imag)
    if isinstance(value, Mapping):
        return dict, tuple((key, exact_key(value[key])) for key in sorted(value))
    return kind, value
