"""The state of a static argument of `jit`, as a cache key that changes when the argument does."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Hashable, Iterator, Mapping
from enum import Enum
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from lect.errors import LectError
from lect.ir.context import IrContext
from lect.ir.storage import exact_key
from lect.ir.uniqued import Uniqued
from lect.ops.definition import OpDefinition
from lect.sizes import Dim

_SCALARS = frozenset({bool, int, float, complex, str, bytes, type(None)})
# These never change, or only in their caches.
_STATELESS = (
    *(np.generic, np.dtype, np.ufunc, type(np.sum), Enum, logging.Logger),
    *(Dim, Uniqued, OpDefinition, IrContext),
)


def snapshot(value: Any) -> Hashable:
    """A key that is equal for two calls only if nothing that `value` holds has changed."""
    if type(value) in _SCALARS:
        return exact_key(value)
    try:
        return _StateKey().key(value, True)
    except RecursionError:
        raise LectError("a static argument of jit is nested too deeply to compare") from None


class _StateKey:
    def __init__(self) -> None:
        # Each object's number. It is kept alive, so that no temporary takes over its id.
        self._seen: dict[int, tuple[int, Any]] = {}

    def key(self, value: Any, by_identity: bool) -> Hashable:
        """`by_identity` is false among the temporaries that a `__reduce__` makes on each call."""
        kind: Any = type(value)
        if kind in _SCALARS or isinstance(value, _STATELESS):
            return exact_key(value)
        if kind is tuple:
            return tuple, *[self.key(item, by_identity) for item in value]
        if id(value) in self._seen:
            return "seen", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if kind is list:
            return list, *[self.key(item, by_identity) for item in value]
        if kind is dict:
            return dict, *[self.key(item, by_identity) for item in value.items()]
        if kind is np.ndarray and not value.dtype.hasobject:
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, (type, ModuleType)):
            return value, self.key(_data_attributes(value), by_identity)
        if kind is FunctionType:
            held = value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
            return value, self.key(held, by_identity)
        if kind is MethodType:
            return self.key((value.__func__, value.__self__), by_identity)
        if kind is BuiltinFunctionType and isinstance(value.__self__, ModuleType):
            return value  # type: ignore[no-any-return]
        if kind is CellType:
            return None if value == CellType() else self.key(value.cell_contents, by_identity)
        has_identity = by_identity and kind.__hash__ is object.__hash__
        attributes = self.key((kind, object.__getstate__(value)), by_identity)
        return value if has_identity else None, attributes, self._native_state(value)

    def _native_state(self, value: Any) -> Hashable:
        """What an object holds outside its attributes, as pickle would read it."""
        if isinstance(value, Mapping):
            return self.key(list(value.items()), False)
        if isinstance(value, memoryview):
            return value.format, value.shape, value.tobytes()
        try:
            parts = value.__reduce_ex__(4)
        except Exception:  # Such as a lock or a file, which nothing but its identity describes.
            return _Identity(value)
        if isinstance(parts, str):
            return parts
        # The first part is only the constructor.
        return self.key([list(p) if isinstance(p, Iterator) else p for p in parts[1:]], False)


class _Identity:
    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value


def _data_attributes(owner: type | ModuleType) -> list[tuple[str, Any]]:
    """The settings of a class or a module: its attributes, without methods and imports."""
    module = owner.__module__ if isinstance(owner, type) else owner.__name__
    if module.partition(".")[0] in ("builtins", "lect", "numpy"):
        return []
    scopes = owner.__mro__[:-1] if isinstance(owner, type) else [owner]
    return [
        (name, value)
        for scope in scopes
        for name, value in vars(scope).items()
        if not name.startswith(("__", "_abc_"))
        and not (hasattr(type(value), "__get__") or isinstance(value, (type, ModuleType)))
    ]
