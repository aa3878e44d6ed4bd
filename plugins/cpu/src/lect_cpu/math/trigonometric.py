"""The circular functions and their inverses."""

from __future__ import annotations

import math

from lect_cpu.math import coefficients, libm
from lect_cpu.math.arithmetic import (
    copy_sign,
    flip_sign,
    multiply_add,
    odd_series,
    polynomial,
    round_product,
    sign_bit,
    sqrt,
    subtract_multiple,
)
from lect_cpu.math.lanes import Lanes, where

# Up to here the parts of pi / 2 below leave a reduced argument all its digits; libm does the rest.
_LIMIT = {32: 2.0**17, 64: 2.0**20}
# The first is for fused multiply-adds. In the second, all parts but the last have 33 bits, so that
# their products with a count of quadrants are exact without.
_HALF_PI_PARTS = {
    32: tuple(map(float.fromhex, ["0x1.921fb6p+0", "-0x1.777a5cp-25", "-0x1.ee59dap-50"])),
    64: tuple(map(float.fromhex, ["0x1.921fb544p+0", "0x1.0b4611a6p-34", "0x1.3198a2e037073p-69"])),
}


def sin(x: Lanes) -> Lanes:
    sine, cosine, quadrant = _in_quadrant(x)
    value = where(_is_odd(quadrant), cosine, sine)
    return _unless_huge(flip_sign(value, _sign_from_bit(quadrant, 1) ^ sign_bit(x)), "sin", x)


def cos(x: Lanes) -> Lanes:
    sine, cosine, quadrant = _in_quadrant(x)
    value = where(_is_odd(quadrant), sine, cosine)
    return _unless_huge(flip_sign(value, _sign_from_bit(quadrant + 1, 1)), "cos", x)


def tan(x: Lanes) -> Lanes:
    sine, cosine, quadrant = _in_quadrant(x)
    odd = _is_odd(quadrant)
    value = where(odd, cosine, sine) / where(odd, sine, cosine)
    return _unless_huge(flip_sign(value, _sign_from_bit(quadrant, 0) ^ sign_bit(x)), "tan", x)


def _in_quadrant(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """sin(r), cos(r) and the low bits of n, where `abs(x) = n * pi / 2 + r` and r is small."""
    a = abs(x)
    n, quadrant = round_product(a, 2 / math.pi)
    if x.width == 32 and not x.processor.has_fma:
        r = subtract_multiple(a.widened(), n.widened(), _HALF_PI_PARTS[64][:2]).narrowed()
    else:
        r = subtract_multiple(a, n, _HALF_PI_PARTS[x.width])
    cosine = polynomial(r * r, (1.0, *coefficients.COS[x.width]))
    return odd_series(r, coefficients.SIN[x.width]), cosine, quadrant


def _is_odd(integer: Lanes) -> Lanes:
    return (integer & 1).equals(1)


def _sign_from_bit(integer: Lanes, bit: int) -> Lanes:
    return integer >> bit << integer.width - 1


def _unless_huge(value: Lanes, name: str, x: Lanes) -> Lanes:
    return libm.unless(abs(x) > _LIMIT[x.width], value, name, x)


def asin(x: Lanes) -> Lanes:
    steep, angle = _small_arcsine(x)
    return copy_sign(where(steep, multiply_add(angle, -2, math.pi / 2), angle), x)


def acos(x: Lanes) -> Lanes:
    steep, angle = _small_arcsine(x)
    from_the_ends = where(x < 0, multiply_add(angle, -2, math.pi), angle + angle)
    return where(steep, from_the_ends, math.pi / 2 - copy_sign(angle, x))


def _small_arcsine(x: Lanes) -> tuple[Lanes, Lanes]:
    """Whether `abs(x)` is above 1/2; and half its arccosine if so, or else its arcsine."""
    a = abs(x)
    steep = a > 0.5
    sine = where(steep, sqrt(multiply_add(a, -0.5, 0.5)), a)
    return steep, odd_series(sine, coefficients.ASIN[x.width])


def atan(x: Lanes) -> Lanes:
    """The angle is measured from whichever of 0, pi / 4 and pi / 2 is nearest."""
    a = abs(x)
    low, high = a < math.tan(math.pi / 8), a > math.tan(3 * math.pi / 8)
    rise = where(low, a, where(high, -1, a - 1))
    run = where(low, 1, where(high, a, a + 1))
    start = where(low, 0, where(high, math.pi / 2, a.like(math.pi / 4)))
    return copy_sign(start + odd_series(rise / run, coefficients.ATAN[x.width]), x)


def atan2(y: Lanes, x: Lanes) -> Lanes:
    slope = abs(y / x)
    acute = atan(slope)
    angle = copy_sign(where(x.bits() < 0, math.pi - acute, acute), y)
    return libm.unless(~slope.equals(slope), angle, "atan2", y, x)
