"""What NumPy's ufuncs mean on the scalars of a kernel, in terms of the targets' functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lect import LectError, Size, sizes
from lect_kernel.language.scalar import (
    ARRAY_FUNCTIONS,
    UFUNCS,
    Scalar,
    apply,
    index,
    promote,
    scalar,
    size_of,
    where,
)

_LARGEST_UNROLLED_POWER = 4


def _on_indices(
    symbolic: Callable[[Size, Size], Size], otherwise: Callable[[Any, Any], Scalar]
) -> Callable[[Any, Any], Scalar]:
    def function(a: Any, b: Any) -> Scalar:
        left, right = size_of(a), size_of(b)
        return otherwise(a, b) if left is None or right is None else index(symbolic(left, right))

    return function


def _or_on_bools(name: str, on_bools: str) -> Callable[[Any, Any], Scalar]:
    def function(a: Any, b: Any) -> Scalar:
        a, b = promote(a, b)
        return apply(on_bools if a.element.kind == "b" else name, a, b)

    return function


def _ordering(name: str, a: Any, b: Any) -> Scalar:
    left, right = size_of(a), size_of(b)
    if left is not None and right is not None:
        room = right - left - (name == "lt")
        if sizes.nonnegative(room):
            return scalar(True)
        if sizes.nonnegative(-room - 1):
            return scalar(False)
    return _comparison(name, a, b)


def _comparison(name: str, a: Any, b: Any) -> Scalar:
    """Integers compare by value, even where promotion would round or wrap one of them."""
    if not all(size_of(x) is not None or _is_integer(x) for x in (a, b)):
        return apply(name, a, b)
    a, b = scalar(a), scalar(b)
    for x, other, order in ((a, b, 1), (b, a, -1)):
        dtype = x.element.carrier.dtype
        if dtype == np.uint64 and other.element.kind == "i":
            unsigned = apply(name, *(x, other.astype(np.uint64))[::order])
            if other.size is not None and sizes.nonnegative(other.size):
                return unsigned
            return where(other < 0, apply(name, *(0, -1)[::order]), unsigned)
        if x.size is None and other.size is not None and not _holds(dtype, other.size):
            return apply(name, *(x.astype(np.int64), other)[::order])
    return apply(name, a, b)


def _is_integer(x: Any) -> bool:
    return isinstance(x, (Scalar, np.integer)) and scalar(x).element.kind in "iu"


def _holds(dtype: np.dtype[Any], size: Size) -> bool:
    limits = np.iinfo(dtype)
    return dtype == np.int64 or (
        sizes.nonnegative(size - limits.min) and sizes.nonnegative(limits.max - size)
    )


def _remainder(a: Any, b: Any) -> Scalar:
    a, b = promote(a, b)
    if a.element.kind != "f":
        return apply("mod", a, b)
    rest = apply("fmod", a, b)
    return where(rest == 0, np.copysign(0, b), where((rest < 0) != (b < 0), rest + b, rest))


def _floor_divide(a: Any, b: Any) -> Scalar:
    a, b = promote(a, b)
    if a.element.kind != "f":
        return apply("floordiv", a, b)
    # Flooring a / b itself would be wrong where that quotient rounds up to a whole number.
    rest = apply("fmod", a, b)
    whole = (a - rest) / b
    whole = where((rest != 0) & ((rest < 0) != (b < 0)), whole - 1, whole)
    below = np.floor(whole)
    nearest = where(whole - below > 0.5, below + 1, below)
    return where(b == 0, a / b, where(whole == 0, np.copysign(0, a / b), nearest))


def _power(base: Any, exponent: Any) -> Scalar:
    base, exponent = promote(base, exponent)
    known, is_integer = exponent.literal, base.element.kind in "iu"
    if known is not None and (known >= 0 if is_integer else known in _SMALL_POWERS):
        result = base if known else scalar(1, base.element)
        for bit in f"{int(known.real):b}"[1:]:
            result = result * result * base if bit == "1" else result * result
        return result
    if is_integer:
        raise LectError("in a kernel, an integer can be raised only to a constant power >= 0")
    # These two are correctly rounded, as `pow` is not.
    if known == -1:
        return apply("div", 1, base)
    if known == 0.5 and base.element.kind == "f":
        return where(base == -math.inf, math.inf, abs(apply("sqrt", base)))
    return apply("pow", base, exponent)


_SMALL_POWERS = range(_LARGEST_UNROLLED_POWER + 1)
EXACT_POWERS = (*_SMALL_POWERS, -1, 0.5)
"""The constant exponents of a float that need no `pow`."""


def _rounding(name: str, x: Any) -> Scalar:
    value = scalar(x)
    return apply(name, value) if value.element.kind == "f" else value


def _sign(x: Scalar) -> Scalar:
    return where(x > 0, 1, where(x < 0, 0 - scalar(1, x.element), where(x == 0, 0, x)))


def _signbit(x: Scalar) -> Scalar:
    return apply("copysign", 1, x) < 0


def _logical(name: str, *operands: Any) -> Scalar:
    return apply(name, *[scalar(operand, np.bool_) for operand in operands])


def _clip(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else UFUNCS[np.maximum](x, low)
    return x if high is None else UFUNCS[np.minimum](x, high)


_DIRECT = {
    np.divide: "div",
    np.fmod: "fmod",
    np.absolute: "abs",
    np.fabs: "abs",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
    np.bitwise_xor: "xor",
    np.invert: "not",
    np.left_shift: "shl",
    np.right_shift: "shr",
    **{
        getattr(np, name): name
        for name in (
            *("sqrt", "copysign", "atan2", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
            *("sin", "cos", "tan", "asin", "acos", "atan"),
            *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
        )
    },
}

UFUNCS |= {
    **{ufunc: partial(apply, name) for ufunc, name in _DIRECT.items()},
    **{getattr(np, name): partial(_rounding, name) for name in ("floor", "ceil", "trunc", "rint")},
    np.add: _on_indices(lambda a, b: a + b, _or_on_bools("add", "or")),
    np.subtract: _on_indices(lambda a, b: a - b, partial(apply, "sub")),
    np.multiply: _on_indices(lambda a, b: a * b, _or_on_bools("mul", "and")),
    np.floor_divide: _on_indices(lambda a, b: a // b if b != 0 else 0, _floor_divide),
    np.remainder: _on_indices(lambda a, b: a % b if b != 0 else 0, _remainder),
    np.minimum: _on_indices(sizes.minimum, partial(apply, "min")),
    np.maximum: _on_indices(sizes.maximum, partial(apply, "max")),
    np.equal: partial(_comparison, "eq"),
    np.not_equal: partial(_comparison, "ne"),
    np.less: partial(_ordering, "lt"),
    np.less_equal: partial(_ordering, "le"),
    np.greater: lambda a, b: _ordering("lt", b, a),
    np.greater_equal: lambda a, b: _ordering("le", b, a),
    np.logical_and: partial(_logical, "and"),
    np.logical_or: partial(_logical, "or"),
    np.logical_xor: partial(_logical, "xor"),
    np.logical_not: partial(_logical, "not"),
    np.power: _power,
    np.negative: lambda x: -x,
    np.positive: lambda x: x,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: truncating_divide(1, x) if x.element.kind in "iu" else 1 / x,
    np.sign: _sign,
    np.signbit: _signbit,
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == math.inf,
    np.isfinite: lambda x: abs(x) < math.inf,
}

ARRAY_FUNCTIONS |= {
    np.where: where,
    np.clip: _clip,
    np.round: partial(_rounding, "rint"),
    np.astype: Scalar.astype,
    np.zeros_like: lambda x: scalar(0, x.element),
    np.ones_like: lambda x: scalar(1, x.element),
}


def erf(x: Any) -> Scalar:
    """The error function, which NumPy lacks."""
    return apply("erf", x)


def fma(a: Any, b: Any, c: Any) -> Scalar:
    """`a * b + c`, in one step where the target can."""
    a, b, c = promote(a, b, c)
    return apply("fma", a, b, c) if a.element.kind == "f" else a * b + c


def truncating_divide(a: Any, b: Any) -> Scalar:
    """Integer division that rounds towards zero, as C's does. Division by zero gives zero."""
    return apply("truncdiv", a, b)


def minimum(a: Any, b: Any) -> Scalar:
    """`np.minimum`, for operands of which neither need be a scalar yet."""
    return UFUNCS[np.minimum](a, b)


def maximum(a: Any, b: Any) -> Scalar:
    """`np.maximum`, for operands of which neither need be a scalar yet."""
    return UFUNCS[np.maximum](a, b)
