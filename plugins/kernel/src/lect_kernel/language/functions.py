"""The functions on scalars that every target implements, each with its meaning in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lect import ElementType, LectError

Array: TypeAlias = np.ndarray[Any, Any]


@dataclass(frozen=True)
class ScalarFunction:
    """All operands have one type, of one of NumPy's `kinds`. `cost` is rough cycles a vector."""

    arity: int
    kinds: str
    meaning: Callable[..., Any]
    cost: int = 1
    is_predicate: bool = False


def _maximum(a: Array, b: Array) -> Any:
    if a.dtype.kind != "f":
        return np.maximum(a, b)
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def _minimum(a: Array, b: Array) -> Any:
    return -_maximum(-a, -b) if a.dtype.kind == "f" else np.minimum(a, b)


def _truncating_divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    def rounded(*operands: Array) -> Any:
        wide = [x.astype(np.promote_types(x.dtype, np.float64)) for x in operands]
        return np.asarray(function(*wide)).astype(operands[0].dtype)

    return rounded


def _library(function: Callable[..., Any], arity: int = 1, kinds: str = "fc") -> ScalarFunction:
    return ScalarFunction(arity, kinds, _in_float64(function), cost=12)


FUNCTIONS = {
    "add": ScalarFunction(2, "iufc", np.add),
    "sub": ScalarFunction(2, "iufc", np.subtract),
    "mul": ScalarFunction(2, "iufc", np.multiply),
    "div": ScalarFunction(2, "fc", np.divide, cost=4),
    "floordiv": ScalarFunction(2, "iu", np.floor_divide, cost=40),
    "truncdiv": ScalarFunction(2, "iu", _truncating_divide, cost=40),
    "mod": ScalarFunction(2, "iu", np.remainder, cost=40),
    "fmod": ScalarFunction(2, "iuf", np.fmod, cost=40),
    "neg": ScalarFunction(1, "iufc", np.negative),
    "abs": ScalarFunction(1, "biuf", np.absolute),
    "min": ScalarFunction(2, "biuf", _minimum, cost=2),
    "max": ScalarFunction(2, "biuf", _maximum, cost=2),
    "fma": ScalarFunction(3, "f", _in_float64(lambda a, b, c: a * b + c)),
    "and": ScalarFunction(2, "biu", np.bitwise_and),
    "or": ScalarFunction(2, "biu", np.bitwise_or),
    "xor": ScalarFunction(2, "biu", np.bitwise_xor),
    "not": ScalarFunction(1, "biu", np.invert),
    "shl": ScalarFunction(2, "iu", np.left_shift),
    "shr": ScalarFunction(2, "iu", np.right_shift),
    "lt": ScalarFunction(2, "biuf", np.less, is_predicate=True),
    "le": ScalarFunction(2, "biuf", np.less_equal, is_predicate=True),
    "eq": ScalarFunction(2, "biufc", np.equal, is_predicate=True),
    "ne": ScalarFunction(2, "biufc", np.not_equal, is_predicate=True),
    "sqrt": ScalarFunction(1, "fc", np.sqrt, cost=5),
    "floor": ScalarFunction(1, "f", np.floor),
    "ceil": ScalarFunction(1, "f", np.ceil),
    "trunc": ScalarFunction(1, "f", np.trunc),
    "rint": ScalarFunction(1, "f", np.rint),
    "copysign": ScalarFunction(2, "f", np.copysign),
    "pow": _library(np.float_power, 2),
    "atan2": _library(np.arctan2, 2, "f"),
    "erf": _library(np.vectorize(math.erf, otypes=[np.float64]), kinds="f"),
    **{
        name: _library(getattr(np, name))
        for name in (
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
            *("sin", "cos", "tan", "asin", "acos", "atan"),
            *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
        )
    },
}

REDUCTIONS = ("add", "mul", "max", "min")
_NEED_ORDER = frozenset({"lt", "le", "min", "max", "abs", "floordiv", "truncdiv", "mod", "fmod"})


def fills_dtype(element: ElementType) -> bool:
    """Whether an array holds the element's own bits, and not its value in a roomier type."""
    return element.bits == 8 * element.dtype.itemsize


def check_order(name: str, element: ElementType) -> None:
    if name in _NEED_ORDER and not element.is_ordered:
        raise LectError(f"the values of {element} cannot be ordered or divided; cast them first")


def identity_of(reduction: str, dtype: np.dtype[Any]) -> Any:
    """What a reduction over nothing gives."""
    if reduction in ("add", "mul"):
        return dtype.type(reduction == "mul")
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if reduction == "max" else np.iinfo(dtype).max)
    if dtype.kind == "b":
        return np.bool_(reduction == "min")
    return dtype.type(-np.inf if reduction == "max" else np.inf)


def convert(values: Array, dtype: np.dtype[Any]) -> Array:
    """The meaning of a cast: from float to integer it saturates, and NaN gives 0."""
    if values.dtype.kind == "c" and dtype.kind in "iuf":
        values = np.asarray(values.real)
    if values.dtype.kind != "f" or dtype.kind not in "iu":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    above, below = values >= float(limits.max + 1), values <= float(limits.min)
    inside = np.where(above | below | np.isnan(values), 0, values).astype(dtype)
    return np.where(above, dtype.type(limits.max), np.where(below, dtype.type(limits.min), inside))
