"""The rules of elementwise ops. At a tie or a kink, each does as torch does."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import Tensor
from lect_autodiff.rules.table import rule

where = nn.select


def _extremum(g: Tensor, wins: Tensor, loses: Tensor, ties: Tensor) -> tuple[Tensor, Tensor]:
    share = where(ties, g / 2, g)
    return where(loses, 0, share), where(wins, 0, share)


def _power(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    known = b.constant
    lower = lect.constant(known - 1, b.element_type) if known is not None else b - 1
    slope = b * a**lower
    by_base = g * (slope if known is not None and known.all() else where(b == 0, 0, slope))
    return by_base, g * where((a == 0) & (b >= 0), 0, y * nn.log(a))


def _clip(g: Tensor, y: Tensor, x: Tensor, low: Any, high: Any) -> tuple[Any, ...]:
    raised = x if low is None else nn.maximum(x, low)
    passed = g if high is None else where(raised <= high, g, 0)
    return (
        passed if low is None else where(x >= low, passed, 0),
        None if low is None else where(x < low, passed, 0),
        None if high is None else where(raised > high, g, 0),
    )


def _silu(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    gate = nn.sigmoid(x)
    return g * (gate + y * (1 - gate))


# From the cotangent g, the result y and the operands, to the operands' cotangents.
_RULES: dict[lect.OpDefinition, Callable[..., Any]] = {
    nn.add: lambda g, y, a, b: (g, g),
    nn.subtract: lambda g, y, a, b: (g, -g),
    nn.multiply: lambda g, y, a, b: (g * b, g * a),
    nn.divide: lambda g, y, a, b: (g / b, -(g / b) * y),
    nn.floor_divide: lambda g, y, a, b: (None, None),
    nn.remainder: lambda g, y, a, b: (g, -g * (a // b)),
    nn.fmod: lambda g, y, a, b: (g, -g * nn.rint((a - y) / b)),
    nn.power: _power,
    nn.maximum: lambda g, y, a, b: _extremum(g, a > b, a < b, a == b),
    nn.minimum: lambda g, y, a, b: _extremum(g, a < b, a > b, a == b),
    nn.copysign: lambda g, y, a, b: (g * nn.sign(a) * nn.sign(y), None),
    nn.atan2: lambda g, y, a, b: (g * b / (a * a + b * b), -g * a / (a * a + b * b)),
    nn.select: lambda g, y, test, a, b: (None, where(test, g, 0), where(test, 0, g)),
    nn.cast: lambda g, y, x, to: g.astype(x.element_type),
    nn.negative: lambda g, y, x: -g,
    nn.absolute: lambda g, y, x: g * nn.sign(x),
    **dict.fromkeys([nn.sign, nn.floor, nn.ceil, nn.trunc, nn.rint], lambda g, y, x: None),
    nn.sqrt: lambda g, y, x: g / (2 * y),
    nn.exp: lambda g, y, x: g * y,
    nn.exp_or_zero: lambda g, y, x: g * y,
    nn.exp2: lambda g, y, x: g * y * math.log(2),
    nn.expm1: lambda g, y, x: g * (y + 1),
    nn.log: lambda g, y, x: g / x,
    nn.log2: lambda g, y, x: g / (x * math.log(2)),
    nn.log10: lambda g, y, x: g / (x * math.log(10)),
    nn.log1p: lambda g, y, x: g / (x + 1),
    nn.erf: lambda g, y, x: g * nn.exp_or_zero(-x * x) * (2 / math.sqrt(np.pi)),
    nn.sin: lambda g, y, x: g * nn.cos(x),
    nn.cos: lambda g, y, x: -g * nn.sin(x),
    nn.tan: lambda g, y, x: g * (1 + y * y),
    nn.asin: lambda g, y, x: g / nn.sqrt((1 - x) * (1 + x)),
    nn.acos: lambda g, y, x: -g / nn.sqrt((1 - x) * (1 + x)),
    nn.atan: lambda g, y, x: g / (1 + x * x),
    nn.sinh: lambda g, y, x: g * nn.cosh(x),
    nn.cosh: lambda g, y, x: g * nn.sinh(x),
    nn.tanh: lambda g, y, x: g * (1 - y * y),
    nn.asinh: lambda g, y, x: g / nn.sqrt(x * x + 1),
    nn.acosh: lambda g, y, x: g / nn.sqrt((x - 1) * (x + 1)),
    nn.atanh: lambda g, y, x: g / ((1 - x) * (1 + x)),
    # These have bodies, which would overflow or take the other side of a kink.
    nn.sigmoid: lambda g, y, x: g * y * (1 - y),
    nn.silu: _silu,
    nn.softplus: lambda g, y, x: g * nn.sigmoid(x),
    nn.relu: lambda g, y, x: nn.relu_grad(g, y),
    nn.clip: _clip,
    nn.leaky_relu: lambda g, y, x, alpha: where(x > 0, g, g * alpha),
    nn.prelu: lambda g, y, x, slope: (where(x > 0, g, g * slope), where(x > 0, 0, g * x)),
    nn.elu: lambda g, y, x, alpha: where(x > 0, g, g * (y + alpha)),
    nn.hard_sigmoid: lambda g, y, x, alpha, beta: where((y > 0) & (y < 1), g * alpha, 0),
    nn.hard_swish: lambda g, y, x: where(x <= -3, 0, where(x < 3, g * (x / 3 + 0.5), g)),
}

for _op, _function in _RULES.items():
    rule(_op)(_function)
