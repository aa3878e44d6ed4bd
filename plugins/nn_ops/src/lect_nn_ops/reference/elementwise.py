"""Elementwise kernels. Floats are computed in float64 and rounded once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import lect
from lect_nn_ops.reference.numbers import Array, converted, kernels, largest, smallest, wide

_ERF_NODES_A_UNIT = 64
_ERF_DEGREE = 8
_ERF_IS_ONE = 6  # From here on, in float64.


@functools.cache
def _erf_series() -> list[Array]:
    """The Taylor coefficients of erf around evenly spaced nodes, lowest power first."""
    x = np.arange(_ERF_IS_ONE * _ERF_NODES_A_UNIT + 1) / _ERF_NODES_A_UNIT
    series = [np.array([math.erf(node) for node in x]), 2 / math.sqrt(math.pi) * np.exp(-x * x)]
    for n in range(_ERF_DEGREE - 1):  # From the equation y'' = -2xy'.
        series.append(-2 * (x * (n + 1) * series[-1] + n * series[-2]) / ((n + 1) * (n + 2)))
    return series


def _erf(x: Array) -> Any:
    size = np.minimum(np.abs(x), _ERF_IS_ONE)
    node = np.rint(np.nan_to_num(size) * _ERF_NODES_A_UNIT).astype(np.intp)
    offset, total = size - node / _ERF_NODES_A_UNIT, 0.0
    for coefficients in reversed(_erf_series()):
        total = total * offset + coefficients[node]
    return np.copysign(total, x)


def _trunc_divide(a: Array, b: Array) -> Any:
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":  # `np.power` takes a lone 0.5 for a square root, which differs at -inf.
        if b.size == 1 and b.item() in (-1, 0.5):  # libm's `pow` is not correctly rounded.
            exact = 1 / a if b.item() == -1 else np.sqrt(a)
            return np.where(np.isfinite(a) & (a != 0), exact, np.float_power(a, b))
        return np.float_power(a, b)
    if a.dtype.kind != "i":
        return np.power(a, b)
    reciprocal = np.where(np.abs(a) == 1, np.power(a, b & 1), 0)
    return np.where(b < 0, reciprocal, np.power(a, np.maximum(b, 0)))


def _rint(x: Array) -> Any:
    return x if x.dtype.kind in "iu" else np.rint(x)


def _rounded_once(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda *operands: converted(function(*map(wide, operands)), operands[0].dtype)


def _exact(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what NumPy already rounds correctly in its own types, at half the traffic."""
    narrow = _rounded_once(function)
    return lambda *operands: (function if operands[0].itemsize >= 4 else narrow)(*operands)


def _predicate(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(wide, operands))


def _cast(x: Array, *, to: lect.ElementType) -> Array:
    return converted(x, to.dtype)


def _bitcast(x: Array, *, to: lect.ElementType) -> Array:
    return x.view(to.dtype)


def _select(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition != 0, a, b)


_EXACT = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "copysign"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *("negative", "absolute", "sign", "floor", "ceil", "trunc", "sqrt"),
)
_LIBRARY = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
_PREDICATES = (
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isnan", "isinf"),
)

KERNELS = kernels(
    {
        **{name: _exact(getattr(np, name)) for name in _EXACT},
        **{name: _rounded_once(getattr(np, name)) for name in _LIBRARY},
        **{name: _predicate(getattr(np, name)) for name in _PREDICATES},
        "maximum": functools.partial(largest, np.maximum),
        "minimum": functools.partial(smallest, np.maximum),
        "trunc_divide": _trunc_divide,
        "power": _rounded_once(_power),
        "rint": _exact(_rint),
        "erf": _rounded_once(_erf),
        "select": _select,
        "cast": _cast,
        "bitcast": _bitcast,
    }
)
