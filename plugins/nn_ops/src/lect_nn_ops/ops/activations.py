"""Activation functions, each made of elementwise ops."""

from __future__ import annotations

import math
from typing import Literal

import lect
from lect import LectError, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.elementwise import erf, exp, expm1, log1p, maximum, minimum, select, tanh
from lect_nn_ops.ops.widening import computed_wide
from lect_nn_ops.shapes import common_element


@NnDialect.op(traits=[lect.Elementwise])
def exp_or_zero(x: Tensor) -> Tensor:
    """exp(x), which a target may take for 0 below 2**-100, to keep clear of subnormal numbers."""
    common_element(x, kinds="f")
    return exp(x)


@NnDialect.op(traits=[lect.Elementwise])
def relu(x: Tensor) -> Tensor:
    """max(x, 0)."""
    common_element(x, kinds="iuf")
    return maximum(x, 0)


@NnDialect.op(traits=[lect.Elementwise])
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """x, raised to `low` and then lowered to `high`, which broadcast. NaN stays."""
    common_element(x, low, high, kinds="biuf")
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@NnDialect.op(traits=[lect.Elementwise])
@computed_wide
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    """alpha * x below zero, else x."""
    return select(x < 0, x * alpha, x)


@NnDialect.op(traits=[lect.Elementwise])
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    """slope * x below zero, else x. The slope broadcasts."""
    common_element(x, slope, kinds="iuf")
    return select(x < 0, x * slope, x)


@NnDialect.op(traits=[lect.Elementwise])
@computed_wide
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """alpha * (exp(x) - 1) below zero, else x."""
    return select(x < 0, expm1(x) * alpha, x)


@NnDialect.op(traits=[lect.Elementwise])
@computed_wide
def selu(
    x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Tensor:
    """gamma * elu(x), with defaults that keep a mean of 0 and a variance of 1."""
    return elu(x, alpha=alpha) * gamma


@NnDialect.op(traits=[lect.Elementwise])
@computed_wide
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """alpha * (exp(x / alpha) - 1) below zero, else x."""
    if alpha == 0:
        raise LectError("alpha must not be 0")
    return select(x < 0, expm1(x / alpha) * alpha, x)


@NnDialect.op(traits=[lect.Elementwise])
@computed_wide
def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return 1 / (1 + exp_or_zero(-x))


@NnDialect.op(traits=[lect.Elementwise])
@computed_wide
def silu(x: Tensor) -> Tensor:
    """x * sigmoid(x)."""
    return x / (1 + exp_or_zero(-x))


@NnDialect.op(traits=[lect.Elementwise])
@computed_wide
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """x times the normal distribution function of x, or times its approximation by tanh."""
    if approximate == "tanh":
        slope = math.sqrt(2 / math.pi)
        return x * 0.5 * (1 + tanh(x * (slope + slope * 0.044715 * (x * x))))
    return x * 0.5 * (1 + erf(x * math.sqrt(0.5)))


@NnDialect.op(traits=[lect.Elementwise])
@computed_wide
def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x)), in a form that does not overflow."""
    return maximum(x, 0) + log1p(exp_or_zero(-abs(x)))


@NnDialect.op(traits=[lect.Elementwise])
@computed_wide
def softsign(x: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    return x / (1 + abs(x))


@NnDialect.op(traits=[lect.Elementwise])
@computed_wide
def mish(x: Tensor) -> Tensor:
    """x * tanh(softplus(x))."""
    return x * tanh(softplus(x))


@NnDialect.op(traits=[lect.Elementwise])
@computed_wide
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """alpha * x + beta, clipped to [0, 1]."""
    return clip(x * alpha + beta, 0, 1)


@NnDialect.op(traits=[lect.Elementwise])
@computed_wide
def hard_swish(x: Tensor) -> Tensor:
    """x * clip(x / 6 + 1 / 2, 0, 1)."""
    return x * hard_sigmoid(x, alpha=1 / 6)
