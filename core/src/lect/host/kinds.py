"""The kinds of thing that a host value can hold, and how each is copied."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lect.errors import DeclarationError, LectError
from lect.host.containers import (
    NUMBER_DTYPES,
    DenseHostTensor,
    DeviceTensor,
    TensorMap,
    TensorShape,
    Vector,
)
from lect.location import caller_location


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    copy: Callable[[Any], Any] | None


def _itself(payload: Any) -> Any:
    return payload


EMPTY = Kind("empty", None)
FUNCTION = Kind("function", _itself)
_SCALARS = {dtype: Kind(dtype.name, _itself) for dtype in [np.dtype(bool), *NUMBER_DTYPES]}
_VECTORS = {dtype: Kind(f"vector<{dtype}>", Vector) for dtype in NUMBER_DTYPES}
_CONTAINERS: dict[type, Kind] = {
    str: Kind("string", _itself),
    TensorShape: Kind("TensorShape", _itself),
    DenseHostTensor: Kind("DenseHostTensor", DenseHostTensor),
    DeviceTensor: Kind("DeviceTensor", _itself),
    TensorMap: Kind("TensorMap", TensorMap),
}
_BUILTIN = (EMPTY, FUNCTION, *_SCALARS.values(), *_VECTORS.values(), *_CONTAINERS.values())

# A value belongs to no context, so this table is the process's. An entry lives as long as its
# class, and can never be replaced.
_registered: weakref.WeakKeyDictionary[type, Kind] = weakref.WeakKeyDictionary()


def register_kind(cls: type, name: str, *, copy: Callable[[Any], Any] | None = None) -> None:
    """Lets values hold instances of `cls`. Without `copy`, `copy_to` refuses them."""
    builtin = (bool, int, float, list, tuple, dict, np.generic, np.ndarray, Vector, *_CONTAINERS)
    if not isinstance(cls, type) or any(issubclass(known, cls) for known in builtin):
        raise DeclarationError(f"{cls!r} cannot be a new kind of value", caller_location())
    if cls in _registered or any(kind.name == name for kind in (*_BUILTIN, *_registered.values())):
        raise DeclarationError(
            f"{cls.__name__} or the name {name!r} is a kind of value already", caller_location()
        )
    _registered[cls] = Kind(name, copy)


def _registered_kind(cls: type) -> Kind | None:
    return next((_registered[base] for base in cls.__mro__ if base in _registered), None)


def classify(given: Any) -> tuple[Kind, Any]:
    """The kind of a Python object, and the form in which a value holds it."""
    if given is None:
        return EMPTY, None
    if kind := _registered_kind(type(given)):
        return kind, given
    for cls, kind in _CONTAINERS.items():
        if isinstance(given, cls):
            return kind, given
    if isinstance(given, (bool, int, float, np.generic)):
        return _scalar(given)
    if isinstance(given, (Vector, list, tuple)):
        vector = given if isinstance(given, Vector) else Vector(given)
        return _VECTORS[vector.dtype], vector
    if isinstance(given, Mapping):
        return _CONTAINERS[TensorMap], TensorMap(given)
    if hasattr(given, "__dlpack__") or isinstance(given, memoryview):
        return _CONTAINERS[DenseHostTensor], DenseHostTensor(given)
    if callable(given):
        return FUNCTION, given
    raise LectError(f"a value cannot hold a {type(given).__name__}; see lect.host.register_kind")


def _scalar(given: Any) -> tuple[Kind, Any]:
    if isinstance(given, (bool, np.bool_)):
        return _SCALARS[np.dtype(bool)], bool(given)
    if isinstance(given, int) and not -(1 << 63) <= given < 1 << 63:
        raise LectError("a Python int is held as an int64, and this one is too large for that")
    if not isinstance(given, np.generic):
        given = np.int64(given) if isinstance(given, int) else np.float64(given)
    if given.dtype not in _SCALARS:
        raise LectError(f"a value cannot hold a {given.dtype} scalar; put it in a tensor")
    return _SCALARS[given.dtype], given


def is_of(kind: Kind, payload: Any, wanted: Any) -> bool:
    """Whether what a value holds is `wanted`: a kind's name, a class or a dtype."""
    if isinstance(wanted, str):
        return kind.name == wanted
    if (dtype := _scalar_dtype(wanted)) is not None:
        return kind is _SCALARS.get(dtype)
    if wanted is Callable:
        return kind is FUNCTION
    if not isinstance(wanted, type):
        raise LectError(f"a kind is given by its name, class or dtype, not as {wanted!r:.60}")
    return kind is not EMPTY and isinstance(payload, wanted)


def name_of(wanted: Any) -> str:
    dtype = _scalar_dtype(wanted)
    return str(getattr(wanted, "__name__", wanted) if dtype is None else dtype)


def _scalar_dtype(wanted: Any) -> np.dtype[Any] | None:
    is_numpy = isinstance(wanted, np.dtype) or wanted in np.sctypeDict.values()
    return np.dtype(wanted) if is_numpy or wanted in (bool, int, float) else None
