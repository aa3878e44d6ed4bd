"""Which values are static: made of constants alone, and so computed once, at compile time."""

from __future__ import annotations

from typing import Any

import lect
from lect import Operation, Value
from lect_kernel.compiler.functions import Functions
from lect_kernel.compiler.ops import invoke
from lect_kernel.language import ops
from lect_kernel.language.records import alias_bytes

_ALIASES = ops.materialize, alias_bytes


class StaticValues(set[Value]):
    """The static tensors among the results of the ops that have been visited, in order."""

    def __init__(self, functions: Functions) -> None:
        super().__init__()
        self._functions = functions
        self._varying: dict[str, bool] = {}

    def visit(self, op: Operation) -> None:
        if op.has(lect.ConstantLike):
            is_static = isinstance(op.result.type, lect.ShapedType)
        elif op.definition is invoke:
            is_static = self.issuperset(op.operands) and "mutable" not in op.attributes
            is_static = is_static and not self._varies(op)
        else:
            is_static = op.definition in _ALIASES and self.issuperset(op.operands)
        if is_static:
            self.update(op.results)

    def _varies(self, op: Operation) -> bool:
        name = op.attribute("callee")
        if name not in self._varying:
            self._varying[name] = any(map(_needs_the_call, self._functions[name].walk()))
        return self._varying[name]


def _needs_the_call(op: Operation) -> bool:
    """Whether it mentions a free size, or draws entropy."""
    if op.definition is ops.entropy:
        return True
    attributes = [a.to_python() for a in op.attributes.values() if a.interned]
    return _has_symbols((*attributes, *[result.type for result in op.results]))


def _has_symbols(item: Any) -> bool:
    if isinstance(item, lect.ShapedType):
        item = item.shape
    if isinstance(item, tuple):
        return any(map(_has_symbols, item))
    return isinstance(item, lect.Dim) and bool(item.symbols)
