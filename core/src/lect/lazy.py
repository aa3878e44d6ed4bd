"""Lets a package be imported without importing what it exports."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any


def lazy_exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package whose public names are in its module `exports`.

    A context imports each plugin's entry module, and with it the package. With these, the package's
    ops are declared only when one of its names is first used.
    """
    namespace = vars(sys.modules[package])

    def load() -> None:
        exports = importlib.import_module(f"{package}.exports")
        public = exports.__all__
        namespace.update({name: getattr(exports, name) for name in public}, __all__=public)

    def get(name: str) -> Any:
        # `from package import submodule` asks here first, and must not start an import cycle.
        if name.isidentifier():
            if importlib.util.find_spec(f"{package}.{name}"):
                return importlib.import_module(f"{package}.{name}")
            load()
        if name not in namespace:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return namespace[name]

    def names() -> list[str]:
        load()
        return sorted(namespace)

    return get, names
