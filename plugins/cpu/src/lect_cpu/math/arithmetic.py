"""The steps that the elementary functions share."""

from __future__ import annotations

from collections.abc import Sequence

from lect_cpu.math import avx512
from lect_cpu.math.lanes import Lanes, Operand, where


def multiply_add(a: Lanes, b: Operand, c: Operand) -> Lanes:
    """`a * b + c`, rounded once if the processor can and twice if not."""
    return a.intrinsic("fma", b, c) if a.processor.has_fma else a * b + c


def polynomial(x: Lanes, coefficients: Sequence[Operand]) -> Lanes:
    """Horner's rule, on coefficients that start with the constant term."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def odd_series(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """`x + x**3 * P(x**2)`. The first term is exact, which damps the rounding in all the others."""
    square = x * x
    return multiply_add(x * square, polynomial(square, coefficients), x)


# Written so, each is one x86 instruction, and passes on a NaN in `x`.
def at_most(x: Lanes, limit: float) -> Lanes:
    return where(x > limit, limit, x)


def at_least(x: Lanes, limit: float) -> Lanes:
    return where(x < limit, limit, x)


def sqrt(x: Lanes) -> Lanes:
    return x.intrinsic("sqrt")


def copy_sign(magnitude: Lanes, sign: Lanes) -> Lanes:
    return magnitude.intrinsic("copysign", sign)


def sign_bit(x: Lanes) -> Lanes:
    return x.bits() & x.like(-0.0).bits()


def flip_sign(x: Lanes, sign: Lanes) -> Lanes:
    """`x` negated where `sign`, which has no other bit set, has the sign bit."""
    return (x.bits() ^ sign).as_float()


def rounding_constant(x: Lanes, step: float = 1.0) -> float:
    """A number whose ulp is `step`. Adding it rounds; the sum's low bits then count the steps."""
    return 1.5 * 2.0**x.format.nmant * step


def round_product(x: Lanes, factor: float, step: float = 1.0) -> tuple[Lanes, Lanes]:
    """`x * factor` to the nearest multiple of `step`, and integers whose low bits say which."""
    constant = rounding_constant(x, step)
    shifted = multiply_add(x, factor, constant)
    return shifted - constant, shifted.bits()


def subtract_multiple(x: Lanes, count: Lanes, parts: Sequence[float]) -> Lanes:
    """`x - count * sum(parts)`: Cody and Waite's reduction by a constant held in several floats."""
    for part in parts:
        x = multiply_add(count, -part, x)
    return x


def scale(x: Lanes, exponent: Lanes) -> Lanes:
    """`x * 2**exponent`, for whole exponents that are within twice the normal range."""
    if avx512.serves(x):
        return avx512.scale(x, exponent)
    # In two factors, so that both are normal and only the last product overflows or underflows.
    bias, mantissa_bits = x.format.maxexp - 1, x.format.nmant
    both = (exponent + (rounding_constant(x) + 2 * bias)).bits()
    first = both >> 1
    return x * (first << mantissa_bits).as_float() * (both - first << mantissa_bits).as_float()
