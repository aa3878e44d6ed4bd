"""A copy of a function in which other arrays stand for those that it captures.

Arrays are reached by the names in the function's code, and in the code that it calls. The code of
other installed packages is not followed: one call into torch reaches all of it.
"""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias
from weakref import WeakSet

import numpy as np

from lect.ir.uniqued import Uniqued

Array: TypeAlias = np.ndarray[Any, Any]
Path: TypeAlias = tuple[Hashable, ...]
"""The names and indices that lead from the function to a value."""

_MAX_DEPTH = 32

transparent_wrappers: WeakSet[Callable[..., Any]] = WeakSet()
"""Functions that, within a trace, do nothing but call their `__wrapped__`."""


class Substitution:
    """Replaces arrays, and copies just the objects on the way to one that was replaced."""

    def __init__(
        self, replace: Callable[[Path, Array], Array], names: set[str], package: str
    ) -> None:
        self._package = package
        self._replace = replace
        self._names = names
        self._visited: dict[int, tuple[Any, Any]] = {}

    @classmethod
    def settled(
        cls, root: Any, replace: Callable[[Path, Array], Array], names: set[str], package: str
    ) -> Any:
        """Visits until `names` stops growing: a callee may name an attribute of what was passed."""
        while True:
            known, twin = len(names), cls(replace, names, package).visit(root, ())
            if known == len(names):
                return twin

    def visit(self, value: Any, path: Path) -> Any:
        if type(value) in (bool, int, float, str) or len(path) > _MAX_DEPTH:
            return value
        if isinstance(value, Uniqued):  # A type exists only once, and so cannot be copied.
            return value
        if isinstance(value, np.ndarray):
            return self._replace(path, value)
        if id(value) not in self._visited:
            self._visited[id(value)] = value, value  # A cycle ends at the original.
            self._visited[id(value)] = value, self._rebuilt(value, path)
        return self._visited[id(value)][1]

    def _is_library(self, module: str | None) -> bool:
        package = _package(module)
        return package != self._package and _is_installed(package)

    def _changed(self, parts: Mapping[Any, Any], path: Path) -> dict[Any, Any]:
        visited = {key: self.visit(part, (*path, key)) for key, part in list(parts.items())}
        return {key: part for key, part in visited.items() if part is not parts[key]}

    def _rebuilt(self, value: Any, path: Path) -> Any:
        if isinstance(value, (tuple, list)):
            if not (changed := self._changed(dict(enumerate(value)), path)):
                return value
            make = getattr(value, "_make", type(value))  # A named tuple has its own.
            return make([changed.get(at, item) for at, item in enumerate(value)])
        if isinstance(value, dict):
            if changed := self._changed(value, path):
                value = copy.copy(value)
                value.update(changed)
            return value
        if isinstance(value, MethodType):
            parts = value.__func__, value.__self__
            new = self.visit(parts, path)
            return value if new is parts else MethodType(*new)
        if isinstance(value, functools.partial):
            call = value.func, value.args, value.keywords
            new = self.visit(call, path)
            return value if new is call else functools.partial(new[0], *new[1], **new[2])
        if type(value) in (staticmethod, classmethod, property):
            inner = value.fget if isinstance(value, property) else value.__func__
            new = self.visit(inner, path)
            return value if new is inner else type(value)(new)
        if isinstance(value, FunctionType):
            return self._function(value, path)
        return self._object(value, path)

    def _function(self, function: Any, path: Path) -> Any:
        if function in transparent_wrappers:
            inner = self.visit(function.__wrapped__, path)
            return function if inner is function.__wrapped__ else inner
        if self._is_library(function.__globals__.get("__name__")):
            return function
        names, scope = _names_in(function.__code__), function.__globals__
        self._names |= names
        cells = function.__closure__ or ()
        parts = (
            {name: scope[name] for name in sorted(names) if name in scope},
            {at: cell.cell_contents for at, cell in enumerate(cells) if cell != CellType()},
            function.__defaults__,
            function.__kwdefaults__,
        )
        new = self.visit(parts, path)
        if new is parts:
            return function
        closure = tuple(
            cell if new[1].get(at) is parts[1].get(at) else CellType(new[1][at])
            for at, cell in enumerate(cells)
        )
        scope = scope if new[0] is parts[0] else scope | new[0]
        twin = FunctionType(function.__code__, scope, function.__name__, new[2], closure)
        twin.__kwdefaults__ = new[3]
        return twin

    def _object(self, value: Any, path: Path) -> Any:
        owner = value if isinstance(value, type) else type(value)
        module = value.__name__ if isinstance(value, ModuleType) else owner.__module__
        is_library = self._is_library(module)
        if _package(module) == "lect" or (is_library and isinstance(value, (type, ModuleType))):
            return value
        own, inherited = {}, {}
        present = getattr(value, "__dict__", ()) if is_library else dir(value)
        for name in sorted({*present} & {*self._names, "__call__", "__getitem__"}):
            found = inspect.getattr_static(value, name, None)
            if inspect.ismemberdescriptor(found) and value is not owner:
                own[name] = getattr(value, name, None)  # A slot.
            elif found is inspect.getattr_static(owner, name, None):
                inherited[name] = found
            else:
                own[name] = found
        own, inherited = self._changed(own, path), self._changed(inherited, (*path, type))
        subclass = (
            type(owner.__name__, (owner,), {"__slots__": (), **inherited}) if inherited else None
        )
        if value is owner or not (own or subclass):
            return subclass or value
        if isinstance(value, ModuleType):
            twin = ModuleType(value.__name__)
            vars(twin).update(vars(value))
        else:
            twin = copy.copy(value)
        for name, part in (own | {"__class__": subclass} if subclass else own).items():
            object.__setattr__(twin, name, part)  # Also of a frozen dataclass.
        return twin


def package_of(function: Callable[..., Any]) -> str:
    inner = function.func if isinstance(function, functools.partial) else function
    return _package(getattr(inner, "__module__", None))


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_installed(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_lect = package.partition("_")[0] == "lect"
    return is_lect or package in sys.stdlib_module_names or "-packages" in file


def _names_in(code: CodeType) -> set[str]:
    inner = [_names_in(item) for item in code.co_consts if isinstance(item, CodeType)]
    strings = [item for item in code.co_consts if isinstance(item, str)]  # For `getattr`.
    return set(code.co_names).union(strings, *inner)
