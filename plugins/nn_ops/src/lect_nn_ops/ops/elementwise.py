"""Ops on each element, with broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import Commutative, ElementTypeLike, LectError, OpDefinition, Tensor
from lect_kernel import experimental as kx
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.shapes import broadcast_element, broadcast_shapes, common_element


def elementwise(function: Callable[..., Any], *operands: Tensor, dtype: Any = None) -> Tensor:
    """The formula that applies `function` to the elements of broadcast operands."""
    shape = broadcast_shapes(*(x.shape for x in operands))
    return kernel.compute(
        shape, lambda *i: function(*(broadcast_element(x, i) for x in operands)), dtype
    )


def _unary(
    name: str, function: Callable[..., Any], kinds: str, doc: str
) -> OpDefinition[[Tensor], Tensor]:
    def op(x: Tensor) -> Tensor:
        common_element(x, kinds=kinds)
        return elementwise(function, x)

    op.__name__, op.__doc__ = name, doc
    return NnDialect.op(traits=[lect.Elementwise])(op)


def _binary(
    name: str, function: Callable[..., Any], kinds: str, doc: str, *traits: type[lect.Interface]
) -> OpDefinition[[Tensor, Tensor], Tensor]:
    def op(a: Tensor, b: Tensor) -> Tensor:
        common_element(a, b, kinds=kinds)
        return elementwise(function, a, b)

    op.__name__, op.__doc__ = name, doc
    return NnDialect.op(traits=[lect.Elementwise, *traits])(op)


def _power(base: kernel.Scalar, exponent: kernel.Scalar) -> Any:
    if base.element.kind in "fc":
        return base**exponent
    result: Any = 1
    square = base
    for bit in range(exponent.element.bits):
        result = kx.where((exponent >> bit) & 1, result * square, result)
        square = square * square
    # The reciprocal of any other integer truncates to 0.
    return kx.where((exponent >= 0) | (abs(base) == 1), result, 0)


add = _binary("add", np.add, "iufc", "a + b. Integers wrap.", Commutative)
subtract = _binary("subtract", np.subtract, "iufc", "a - b. Integers wrap.")
multiply = _binary("multiply", np.multiply, "iufc", "a * b. Integers wrap.", Commutative)
divide = _binary("divide", np.divide, "fc", "a / b.")
floor_divide = _binary("floor_divide", np.floor_divide, "iuf", "a / b, rounded down.")
trunc_divide = _binary("trunc_divide", kernel.truncating_divide, "iu", "a / b, rounded to zero.")
remainder = _binary("remainder", np.remainder, "iuf", "What `floor_divide` leaves: b's sign.")
fmod = _binary("fmod", np.fmod, "iuf", "What a truncating division leaves: a's sign.")
power = _binary("power", _power, "iufc", "a to the power b. Integers wrap, and fractions truncate.")
maximum = _binary("maximum", np.maximum, "biuf", "The larger; NaN if either is.", Commutative)
minimum = _binary("minimum", np.minimum, "biuf", "The smaller; NaN if either is.", Commutative)
copysign = _binary("copysign", np.copysign, "f", "a with the sign of b.")
atan2 = _binary("atan2", np.atan2, "f", "The angle of the point (b, a).")
bitwise_and = _binary("bitwise_and", np.bitwise_and, "biu", "a & b.", Commutative)
bitwise_or = _binary("bitwise_or", np.bitwise_or, "biu", "a | b.", Commutative)
bitwise_xor = _binary("bitwise_xor", np.bitwise_xor, "biu", "a ^ b.", Commutative)
left_shift = _binary("left_shift", np.left_shift, "iu", "a << b. Too wide a shift gives 0.")
right_shift = _binary(
    "right_shift", np.right_shift, "iu", "a >> b. Too wide a shift gives the sign."
)
equal = _binary("equal", np.equal, "biufc", "a == b.", Commutative)
not_equal = _binary("not_equal", np.not_equal, "biufc", "a != b.", Commutative)
less = _binary("less", np.less, "biuf", "a < b.")
less_equal = _binary("less_equal", np.less_equal, "biuf", "a <= b.")
greater = _binary("greater", np.greater, "biuf", "a > b.")
greater_equal = _binary("greater_equal", np.greater_equal, "biuf", "a >= b.")

negative = _unary("negative", np.negative, "iufc", "-x.")
absolute = _unary("absolute", np.absolute, "biuf", "|x|.")
sign = _unary("sign", np.sign, "iuf", "-1, 0 or 1, or NaN for NaN.")
invert = _unary("invert", np.invert, "biu", "~x; for bools, not x.")
isnan = _unary("isnan", np.isnan, "f", "Whether x is NaN.")
isinf = _unary("isinf", np.isinf, "f", "Whether x is infinite.")
floor = _unary("floor", np.floor, "iuf", "x rounded down.")
ceil = _unary("ceil", np.ceil, "iuf", "x rounded up.")
trunc = _unary("trunc", np.trunc, "iuf", "x rounded towards zero.")
rint = _unary("rint", np.rint, "iuf", "x rounded to the nearest whole number, ties to even.")
sqrt = _unary("sqrt", np.sqrt, "fc", "The square root.")
exp = _unary("exp", np.exp, "fc", "e to the power x.")
exp2 = _unary("exp2", np.exp2, "fc", "2 to the power x.")
expm1 = _unary("expm1", np.expm1, "fc", "exp(x) - 1, accurate near 0.")
log = _unary("log", np.log, "fc", "The natural logarithm.")
log2 = _unary("log2", np.log2, "fc", "The logarithm to base 2.")
log10 = _unary("log10", np.log10, "fc", "The logarithm to base 10.")
log1p = _unary("log1p", np.log1p, "fc", "log(1 + x), accurate near 0.")
erf = _unary("erf", kernel.erf, "f", "The error function.")
sin = _unary("sin", np.sin, "fc", "The sine.")
cos = _unary("cos", np.cos, "fc", "The cosine.")
tan = _unary("tan", np.tan, "fc", "The tangent.")
asin = _unary("asin", np.asin, "fc", "The inverse sine.")
acos = _unary("acos", np.acos, "fc", "The inverse cosine.")
atan = _unary("atan", np.atan, "fc", "The inverse tangent.")
sinh = _unary("sinh", np.sinh, "fc", "The hyperbolic sine.")
cosh = _unary("cosh", np.cosh, "fc", "The hyperbolic cosine.")
tanh = _unary("tanh", np.tanh, "fc", "The hyperbolic tangent.")
asinh = _unary("asinh", np.asinh, "fc", "The inverse hyperbolic sine.")
acosh = _unary("acosh", np.acosh, "fc", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", np.atanh, "fc", "The inverse hyperbolic tangent.")


@NnDialect.op(traits=[lect.Elementwise])
def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """a where the condition, a bool or an integer, is not zero, else b. Exact to the bit."""
    common_element(condition, kinds="biu")
    return elementwise(np.where, condition, a, b, dtype=common_element(a, b))


@NnDialect.op(traits=[lect.Elementwise])
def cast(x: Tensor, *, to: ElementTypeLike) -> Tensor:
    """x as another type. Floats round to even; to integers they saturate, and NaN gives 0."""
    return elementwise(lambda value: value, x, dtype=to)


@NnDialect.op(traits=[lect.Elementwise])
def bitcast(x: Tensor, *, to: ElementTypeLike) -> Tensor:
    """The bits of x as another type of integer or float, of the same width."""
    element = common_element(x, kinds="iuf")
    if to.bits != element.bits or to.kind not in "iuf":
        raise LectError(f"cannot view {element} as {to}: it needs integers or floats as wide")
    return elementwise(lambda value: value.view(to), x, dtype=to)
