"""NumPy's ufuncs, and its other functions on each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lect import LectError, Tensor
from lect_nn_ops.array_functions.promotion import (
    asarray,
    astype,
    filled,
    is_weak,
    kind_of,
    promote,
    promote_for,
    promote_to,
)
from lect_nn_ops.ops import activations
from lect_nn_ops.ops import elementwise as nn
from lect_nn_ops.ops.widening import computed_wide, widened


def _promoting(ufunc: np.ufunc, op: Callable[..., Any]) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        tensors = promote_for(ufunc, *operands)
        return (_ON_BOOLS.get(ufunc, op) if kind_of(tensors[0]) == "b" else op)(*tensors)

    return function


def _comparison(ufunc: np.ufunc, op: Callable[..., Any]) -> Callable[..., Any]:
    """Integers compare by value, even where no type holds both."""

    def compare(a: Any, b: Any) -> Any:
        a, b = (x if is_weak(x) else asarray(x) for x in (a, b))
        for x, other, order in ((a, b, 1), (b, a, -1)):
            if not isinstance(x, Tensor) or kind_of(x) not in "iu" or kind_of(other) not in "iu":
                continue
            if type(other) is int and not _holds(x, other):
                return filled(x.shape, ufunc(*(0, 1 if other > 0 else -1)[::order]), np.bool_)
            if not is_weak(other) and kind_of(x) == "i" and other.dtype == np.uint64:
                unsigned = op(*(astype(x, np.uint64), other)[::order])
                return nn.select(x < 0, bool(ufunc(*(-1, 0)[::order])), unsigned)
            if is_weak(other) and type(other) is not int and x.dtype != np.int64:
                return compare(*(x, asarray(other))[::order])  # A size may not fit the type of x.
        return op(*promote(a, b))

    return compare


def _holds(x: Tensor, number: int) -> bool:
    signed = kind_of(x) == "i"
    count = 1 << (x.element_type.bits - signed)
    return -count * signed <= number < count


def _logical(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: op(*[asarray(x, np.bool_) for x in operands])


def _reciprocal(x: Tensor) -> Tensor:
    return nn.trunc_divide(1, x) if kind_of(x) in "iu" else nn.divide(1, x)


def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    # Equal infinities have no difference.
    return nn.maximum(a, b) + nn.log1p(nn.exp(nn.select(a == b, 0, -abs(a - b))))


def _ignoring_nan(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: nn.select(a != a, b, nn.select(b != b, a, op(a, b)))


def _clip(
    x: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: None = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    x, low, high = asarray(x), a_min if min is None else min, a_max if max is None else max
    if kind_of(x) in "iu":  # A bound beyond the type's range binds nothing.
        low = None if type(low) is int and low < 0 and not _holds(x, low) else low
        high = None if type(high) is int and high > 0 and not _holds(x, high) else high
    x, *bounds = promote_to([x, *[b for b in (low, high) if b is not None]], dtype, casting)
    return activations.clip(
        x, None if low is None else bounds[0], None if high is None else bounds[-1]
    )


def _round(x: Tensor, decimals: int = 0, out: None = None) -> Any:
    if kind_of(x) in "iu" and decimals >= 0:
        return x
    if decimals == 0:
        return np.rint(x)
    scale, wide = 10.0 ** abs(decimals), widened(x)
    rounded = nn.rint(wide * scale) / scale if decimals > 0 else nn.rint(wide / scale) * scale
    return astype(rounded, x.element_type)


def _where(condition: Any, a: Any = None, b: Any = None) -> Any:
    if a is None and b is None:
        return np.nonzero(condition)
    if a is None or b is None:
        raise LectError("where takes both of the values to choose from, or neither")
    return nn.select(asarray(condition, np.bool_), *promote(a, b))


_ON_BOOLS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: nn.bitwise_or,
    np.multiply: nn.bitwise_and,
    **dict.fromkeys((np.floor, np.ceil, np.trunc), lambda x: x),
}
_SAME_NAME = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "power"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "invert"),
    *("maximum", "minimum", "negative", "absolute", "sign", "floor", "ceil", "trunc", "rint"),
    *("copysign", "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
_OPS: dict[np.ufunc, Callable[..., Any]] = {
    **{getattr(np, name): getattr(nn, name) for name in _SAME_NAME},
    np.divmod: lambda a, b: (nn.floor_divide(a, b), nn.remainder(a, b)),
    np.positive: lambda x: x,
    np.square: lambda x: x * x,
    np.reciprocal: _reciprocal,
    np.fabs: nn.absolute,
    np.fmax: _ignoring_nan(nn.maximum),
    np.fmin: _ignoring_nan(nn.minimum),
    np.deg2rad: computed_wide(lambda x: x * (math.pi / 180)),
    np.rad2deg: computed_wide(lambda x: x * (180 / math.pi)),
    np.logaddexp: computed_wide(_logaddexp),
    np.signbit: lambda x: nn.copysign(1, x) < 0,
    np.isnan: lambda x: nn.isnan(x) if kind_of(x) == "f" else x != x,
    np.isinf: lambda x: filled(x.shape, False, np.bool_) if kind_of(x) in "biu" else nn.isinf(x),
    np.isfinite: lambda x: ~(np.isinf(x) | np.isnan(x)),
}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{ufunc: _promoting(ufunc, op) for ufunc, op in _OPS.items()},
    **{getattr(np, n): _comparison(getattr(np, n), getattr(nn, n)) for n in _COMPARISONS},
    np.logical_and: _logical(nn.bitwise_and),
    np.logical_or: _logical(nn.bitwise_or),
    np.logical_xor: _logical(nn.bitwise_xor),
    np.logical_not: _logical(nn.invert),
    np.clip: _clip,
    np.round: _round,
    np.around: _round,
    np.where: _where,
}
