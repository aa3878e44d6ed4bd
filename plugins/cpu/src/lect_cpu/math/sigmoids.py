"""erf and tanh: odd functions that level off at 1."""

from __future__ import annotations

from collections.abc import Sequence

from lect_cpu.math import avx512, coefficients
from lect_cpu.math.arithmetic import (
    at_most,
    copy_sign,
    multiply_add,
    polynomial,
    rounding_constant,
)
from lect_cpu.math.exponential import expm1
from lect_cpu.math.lanes import Lanes

# From here on, each rounds to 1.
_ERF_LIMIT = 5.0
_TANH_LIMIT = {32: 9.25, 64: 20.0}


def erf(x: Lanes) -> Lanes:
    """For float32."""
    a = at_most(abs(x), _ERF_LIMIT)
    if avx512.has_tables(x):
        return copy_sign(_piecewise(a, 1 / 8, coefficients.ERF_PIECES), x)
    # The eighth root of 1 / erfc is close to a polynomial. `odds` is n * (the nth root - 1) as n
    # goes from 8 to 1, which keeps the precision near 0. It ends as erf / erfc, whose error matters
    # less and less towards 1. It is summed as `a + rest`, so that roundings fall on the small part.
    rest = a * polynomial(a, coefficients.ERF_ROOT)
    odds = a + rest
    for n in (8, 4, 2):
        rest = multiply_add(odds * (0.5 / n), odds, rest)
        odds = a + rest
    return copy_sign(odds / (odds + 1), x)


def tanh(x: Lanes) -> Lanes:
    a = at_most(abs(x), _TANH_LIMIT[x.width])
    if avx512.has_tables(x):
        return copy_sign(_piecewise(a, 1 / 4, coefficients.TANH_PIECES), x)
    growth = expm1(a + a)
    return copy_sign(growth / (growth + 2), x)


def _piecewise(a: Lanes, step: float, tables: Sequence[Sequence[float]]) -> Lanes:
    """One of 32 polynomials, chosen by the multiple of `step` that is nearest to `a`."""
    constant = rounding_constant(a, step)
    shifted = at_most(a, 31 * step) + constant
    offset = a - (shifted - constant)
    return polynomial(offset, [avx512.look_up(table, shifted.bits()) for table in tables])
