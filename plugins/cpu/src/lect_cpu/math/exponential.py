"""Exponentials, logarithms and powers."""

from __future__ import annotations

import math

from lect_cpu.math import avx512, coefficients, libm
from lect_cpu.math.arithmetic import (
    at_least,
    at_most,
    copy_sign,
    flip_sign,
    multiply_add,
    polynomial,
    round_product,
    rounding_constant,
    scale,
    sign_bit,
    subtract_multiple,
)
from lect_cpu.math.lanes import Lanes, where

_LN2 = math.log(2)
# ln 2 in two parts. The first is so short that its product with any exponent is exact.
_LN2_PARTS = {
    32: (float.fromhex("0x1.62e4p-1"), float.fromhex("0x1.7f7d1cp-20")),
    64: (float.fromhex("0x1.62e42fefp-1"), float.fromhex("0x1.473de6af278edp-34")),
}
# log10(2), likewise.
_LOG10_2_PARTS = {
    32: (float.fromhex("0x1.344p-2"), float.fromhex("0x1.3509f8p-18")),
    64: (float.fromhex("0x1.34413509f6p-2"), float.fromhex("0x1.9fef311f12b36p-42")),
}
# Beyond this, exp is 0 or infinite, and up to it exponents are in the range of `scale`.
_EXP_LIMIT = {32: 128.0, 64: 1024.0}
_ROOTS_OF_TWO = tuple(2 ** (k / 32) for k in range(32))


def exp(x: Lanes) -> Lanes:
    """`2**n * exp(r)`, where `r = x - n * ln 2` is small."""
    # At this end `scale` multiplies by zero, which is quick where an underflow is not. The masked
    # half of a softmax lands here.
    x = at_least(x, -2 * (x.format.maxexp - 1) * _LN2)
    if avx512.has_tables(x):
        # With n in steps of 1/32, a quadratic is enough. It needs no upper clamp: whatever r a huge
        # x leaves, the quadratic is positive, and scaling by a huge n gives infinity.
        n, index = round_product(x, 1 / _LN2, step=1 / 32)
        r = subtract_multiple(x, n, _LN2_PARTS[32])
        series = polynomial(r, (1.0, *coefficients.EXP_NEAR_ZERO))
        return avx512.scale(series * avx512.look_up(_ROOTS_OF_TWO, index), n)
    n, r = _reduce(at_most(x, _EXP_LIMIT[x.width]))
    return scale(polynomial(r, (1.0, *coefficients.EXP[x.width])), n)


def exp2(x: Lanes) -> Lanes:
    limit = _EXP_LIMIT[x.width] / _LN2
    x = at_most(at_least(x, -limit), limit)
    n, _ = round_product(x, 1)
    return scale(polynomial((x - n) * _LN2, (1.0, *coefficients.EXP[x.width])), n)


def expm1(x: Lanes) -> Lanes:
    """`2**n * (expm1(r) + 1 - 2**-n)`, in which nothing cancels but what is exact."""
    rounds_to_minus_one = -(x.format.nmant + 4) * _LN2
    n, r = _reduce(at_most(at_least(x, rounds_to_minus_one), _EXP_LIMIT[x.width]))
    series = multiply_add(r * r, polynomial(r, coefficients.EXPM1[x.width]), r)
    return copy_sign(scale(series + (1 - scale(x.like(1), -n)), n), x)


def _reduce(x: Lanes) -> tuple[Lanes, Lanes]:
    n, _ = round_product(x, 1 / _LN2)
    return n, subtract_multiple(x, n, _LN2_PARTS[x.width])


def log(x: Lanes) -> Lanes:
    """`e * ln 2 + log(m)`, where `x = m * 2**e`."""
    m, e = _split(x)
    return multiply_add(e, _LN2, _log_near_one(m))


def log2(x: Lanes) -> Lanes:
    m, e = _split(x)
    return multiply_add(_log_near_one(m), 1 / _LN2, e)


def log10(x: Lanes) -> Lanes:
    """The large term is exact and comes last, so that a power of ten gives a whole number."""
    m, e = _split(x)
    high, low = _LOG10_2_PARTS[x.width]
    return multiply_add(e, high, multiply_add(_log_near_one(m), math.log10(math.e), e * low))


def log1p(x: Lanes) -> Lanes:
    """The logarithm of `1 + x` as rounded, plus the first-order term for what the rounding lost."""
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return copy_sign(log(rounded) + where(lost.equals(lost), lost, x.like(0)), x)


def _split(x: Lanes) -> tuple[Lanes, Lanes]:
    """m in [0.75, 1.5) and e with `x = m * 2**e`, or for any other x a pair with the right log."""
    if avx512.serves(x):
        m = avx512.mantissa(x)
        return m, avx512.exponent(x) - avx512.exponent(m)
    bias, mantissa_bits = x.format.maxexp - 1, x.format.nmant
    denormal = x < x.format.smallest_normal
    normal = where(denormal, x * 2.0**mantissa_bits, x)
    # This carries into the exponent's bits exactly if the mantissa is 1.5 or more.
    three_quarters = x.like(0.75).bits()
    carried = normal.bits() + (x.like(1).bits() - three_quarters)
    m = ((carried & (1 << mantissa_bits) - 1) + three_quarters).as_float()
    # The exponent's bits become a float by being put under those of a large constant.
    constant = rounding_constant(x)
    offset = where(denormal, constant + bias + mantissa_bits, x.like(constant + bias))
    e = (carried >> mantissa_bits | x.like(constant).bits()).as_float() - offset
    not_positive = where(x.equals(0), -math.inf, x.like(math.nan))
    return m, where(x > 0, where(x.equals(math.inf), x, e), not_positive)


def _log_near_one(m: Lanes) -> Lanes:
    f = m - 1
    if m.width == 32:
        return multiply_add(f * f, polynomial(f, coefficients.LOG1P), f)
    # A division saves a dozen terms: log(m) = 2 atanh(s) with s = f / (2 + f). Its leading term 2s
    # is written as f - s f, so that the error of the division is damped.
    s = f / (m + 1)
    square = s * s
    tail = polynomial(square, [2 * c for c in coefficients.ATANH])
    return multiply_add(s, multiply_add(square, tail, -f), f)


def power(x: Lanes, y: Lanes) -> Lanes:
    """For float32. A result that is exactly a float32, such as `3 ** 2`, comes out exact."""
    magnitude = _positive_power(abs(x), y)
    count = abs(y)
    nearest, low_bits = round_product(count, 1)
    whole = nearest.equals(count) & (count < 2.0**22)
    signed = flip_sign(magnitude, low_bits << 31 & sign_bit(x))
    # Left to libm are NaNs, the products 0 * inf, and all but modest whole powers of negatives.
    rare = ~magnitude.equals(magnitude) | (x.bits() < 0) & ~whole
    return libm.unless(rare, signed, "pow", x, y)


def _positive_power(x: Lanes, y: Lanes) -> Lanes:
    """`2 ** (y * log2(x))` in float64, with terms enough for the 35 bits that float32 needs."""
    m, e = (part.widened() for part in _split(x))
    s = (m - 1) / (m + 1)
    logarithm = multiply_add(s, polynomial(s * s, coefficients.POWER_LOG2), e)
    exponent = at_most(at_least(y.widened() * logarithm, -256), 256)
    n, _ = round_product(exponent, 1)
    return scale(polynomial(exponent - n, (1.0, *coefficients.POWER_EXP2)), n).narrowed()
