"""Checks a Python value against an annotation, and brings it to the annotated form."""

from __future__ import annotations

import collections.abc
import inspect
import operator
import re
import typing
from collections.abc import Callable, Mapping
from enum import Enum
from numbers import Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias

import numpy as np

from lect.errors import LectError
from lect.ir.context import IrContext
from lect.ir.uniqued import Uniqued, enum_words
from lect.sizes import Dim

Converter: TypeAlias = Callable[[Any, IrContext], Any]


def converter_for(hint: Any, name: str) -> Converter:
    """A function that converts a value for `hint`, or raises a `TypeError` that says why not."""
    convert = _converter(hint, name)
    wanted = name_of(hint)
    if isinstance(hint, type) and issubclass(hint, Enum):
        wanted = f"one of {', '.join(enum_words(hint))}"

    def checked(value: Any, ctx: IrContext) -> Any:
        try:
            return convert(value, ctx)
        except (TypeError, ValueError, KeyError, OverflowError):
            raise TypeError(f"must be {wanted}, not {value!r:.60}") from None

    return checked


def name_of(hint: Any) -> str:
    return hint.__name__ if isinstance(hint, type) else re.sub(r"(\w+\.)+\b", "", str(hint))


def check_default(name: str, hint: Any, default: Any) -> None:
    # A dtype becomes an element type only within a context, and there is none yet.
    no_context: Any = None
    if default is not inspect.Parameter.empty and not any(map(_coerces, classes_in(hint))):
        try:
            converter_for(hint, name)(default, no_context)
        except TypeError as error:
            raise LectError(f"the default of {name!r} {error}") from None


def _coerces(cls: type) -> bool:
    return "_coerce" in vars(cls)


def classes_in(hint: Any) -> list[type]:
    inner = [cls for argument in typing.get_args(hint) for cls in classes_in(argument)]
    return [hint, *inner] if isinstance(hint, type) else inner


def _converter(hint: Any, name: str) -> Converter:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return _first_of([_converter(option, name) for option in arguments])
    if origin is Literal:
        return lambda value, ctx: arguments[arguments.index(value)]
    if not arguments and (origin or hint) in (tuple, list, collections.abc.Sequence):
        return lambda value, ctx: tuple(_items(value, ctx))
    if not arguments and (origin or hint) in (dict, collections.abc.Mapping):
        return _instance(Mapping, dict)
    if origin is tuple and Ellipsis not in arguments:
        parts = [_converter(item, name) for item in arguments]
        return lambda value, ctx: tuple(
            c(v, ctx) for c, v in zip(parts, _items(value, ctx), strict=True)
        )
    if origin in (tuple, list, collections.abc.Sequence):
        item = _converter(arguments[0], name)
        return lambda value, ctx: tuple([item(v, ctx) for v in _items(value, ctx)])
    if origin in (dict, collections.abc.Mapping):
        entry = _converter(arguments[1], name)
        return lambda value, ctx: {
            k: entry(v, ctx) for k, v in _instance(Mapping)(value, ctx).items()
        }
    if hint in _SIMPLE:
        return _SIMPLE[hint]
    if origin is np.ndarray:
        return _SIMPLE[np.ndarray]
    if isinstance(hint, type) and issubclass(hint, Enum):
        members = {**enum_words(hint), **hint.__members__}
        return lambda value, ctx: members[value] if value in members else hint(value)
    if isinstance(hint, type) and issubclass(hint, Uniqued):
        check = _instance(hint)
        return lambda value, ctx: check(hint._coerce(value, ctx), ctx)
    raise LectError(f"{name!r} is annotated {name_of(hint)}, which the IR cannot hold")


def _first_of(options: list[Converter]) -> Converter:
    def convert(value: Any, ctx: IrContext) -> Any:
        for option in options[:-1]:
            try:
                return option(value, ctx)
            except (TypeError, ValueError, KeyError):
                continue
        return options[-1](value, ctx)

    return convert


def _instance(kinds: Any, convert: Callable[[Any], Any] = lambda value: value) -> Converter:
    def checked(value: Any, ctx: IrContext) -> Any:
        if not isinstance(value, kinds):
            raise TypeError
        return convert(value)

    return checked


_items = _instance((tuple, list, range, np.ndarray))


def _integer(value: Any, ctx: IrContext) -> int:
    if isinstance(value, bool):
        raise TypeError
    return operator.index(value)


def _bytes(value: Any, ctx: IrContext) -> bytes:
    """The text form has them as a string."""
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return _instance(bytes)(value, ctx)  # type: ignore[no-any-return]


def _array(value: Any) -> np.ndarray[Any, Any]:
    if type(value) is not np.ndarray and np.ma.is_masked(value):
        raise ValueError
    return np.asarray(value)


_SIMPLE: dict[Any, Converter] = {
    Any: lambda value, ctx: value,
    NoneType: _instance(NoneType),
    bool: _instance((bool, np.bool_), bool),
    int: _integer,
    float: _instance(Real, float),
    str: _instance(str),
    bytes: _bytes,
    Dim: _instance(Dim),
    np.ndarray: _instance((np.ndarray, np.generic, list, tuple), _array),
}
