"""torch's symbolic sizes, which are SymPy expressions, as lect's."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch

import lect
from lect import LectError, Size, sizes
from lect_torch.tensors import numpy_dtype

_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": sizes.minimum,
    "Max": sizes.maximum,
}


def symbol_name(value: Any) -> str | None:
    """The name of a `SymInt` that is one symbol, and like all of lect's never negative."""
    if not isinstance(value, torch.SymInt) or not value.node.expr.is_Symbol:
        return None
    bounds = value.node.shape_env.bound_sympy(value.node.expr)
    return str(value.node.expr) if bounds.lower >= 0 else None


class Symbols:
    """The symbols whose values a graph is given, so that a program can depend on them."""

    def __init__(self, inputs: Iterable[Any]) -> None:
        self.names = {name for value in inputs if (name := symbol_name(value))}

    def size(self, value: int | torch.SymInt) -> Size:
        return value if isinstance(value, int) else self._translate(value.node.expr)

    def shape(self, tensor: torch.Tensor) -> tuple[Size, ...]:
        return tuple(map(self.size, tensor.shape))

    def type(self, tensor: torch.Tensor, order: Iterable[int] | None = None) -> lect.ShapedType:
        """The type of a tensor, with its axes in `order`."""
        if tensor.layout != torch.strided or tensor.is_nested:
            raise LectError("a tensor is not dense")
        shape = self.shape(tensor)
        return lect.IrContext.instance().foundation.tensor_type(
            shape if order is None else [shape[axis] for axis in order], numpy_dtype(tensor.dtype)
        )

    def _translate(self, expression: Any) -> Size:
        if expression.is_Integer:
            return int(expression)
        if expression.is_Symbol and expression.name in self.names:
            return sizes.symbol(expression.name)
        kind = type(expression).__name__
        if kind == "Pow" and expression.exp.is_Integer and expression.exp > 0:
            return sizes.product([self._translate(expression.base)] * int(expression.exp))
        if kind not in _FUNCTIONS:
            raise LectError(f"{expression} is not a size that follows from those of the inputs")
        return functools.reduce(_FUNCTIONS[kind], map(self._translate, expression.args))
