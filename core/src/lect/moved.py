"""Keeps the modules that pickles of earlier releases name, though their contents have moved."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

# Each module of 0.1.0 that is gone, and those that hold its public names now.
_MOVED = {
    "context": ["ir.context"],
    "execution.arrays": ["arrays.conversion"],
    "execution.compiler": ["compilation.compiler"],
    "ir.interfaces": ["ir.op_interfaces", "ir.type_interfaces", "ir.function_interfaces"],
    "ir.location": ["location"],
    "ir.program": ["program"],
    "text.parser": ["text.op_parser", "program"],
    "text.pickling": ["program"],
    "tracing.jit": ["compilation.jit"],
}


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        # Tools probe every loaded module for such names as `__file__`, which must import nothing.
        for home in () if name.startswith("_") else _MOVED[self.__name__.removeprefix("lect.")]:
            if name in (namespace := vars(importlib.import_module(f"lect.{home}"))):
                return namespace[name]
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


sys.modules.update({f"lect.{name}": _MovedModule(f"lect.{name}") for name in _MOVED})
