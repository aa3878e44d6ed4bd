"""sinh, cosh and the inverse hyperbolic functions, in forms that do not cancel."""

from __future__ import annotations

import math

from lect_cpu.math import libm
from lect_cpu.math.arithmetic import copy_sign, multiply_add, sqrt
from lect_cpu.math.exponential import exp, expm1, log1p
from lect_cpu.math.lanes import Lanes, where


def sinh(x: Lanes) -> Lanes:
    growth = expm1(abs(x))
    magnitude = (growth + growth / (growth + 1)) * 0.5
    # exp overflows a little before its half does.
    return libm.unless(growth.equals(math.inf), copy_sign(magnitude, x), "sinh", x)


def cosh(x: Lanes) -> Lanes:
    rising = exp(abs(x))
    return libm.unless(rising.equals(math.inf), multiply_add(rising, 0.5, 0.5 / rising), "cosh", x)


def asinh(x: Lanes) -> Lanes:
    square = x * x
    magnitude = log1p(abs(x) + square / (1 + sqrt(square + 1)))
    return libm.unless(square.equals(math.inf), copy_sign(magnitude, x), "asinh", x)


def acosh(x: Lanes) -> Lanes:
    excess = where(x < 1, math.nan, x - 1)
    radicand = multiply_add(excess, excess, excess + excess)
    return libm.unless(radicand.equals(math.inf), log1p(excess + sqrt(radicand)), "acosh", x)


def atanh(x: Lanes) -> Lanes:
    a = abs(x)
    return copy_sign(log1p((a + a) / (1 - a)) * 0.5, x)
