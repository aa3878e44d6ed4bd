"""Ops on each element. Operands are brought to the type that torch computes in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import lect_nn_ops as nn
from lect import Dim, Tensor
from lect_torch.converters.registry import ResultType, as_dtype, aten, converts, prims
from lect_torch.tensors import numpy_dtype, torch_dtype


def _promoting(function: Callable[..., Any]) -> Callable[..., Any]:
    def convert(result: ResultType, *operands: Any) -> Any:
        return function(*[None if x is None else as_dtype(x, result.opmath) for x in operands])

    return convert


def _comparing(function: Callable[..., Any]) -> Callable[..., Any]:
    def convert(result: ResultType, a: Any, b: Any) -> Any:
        common = numpy_dtype(torch.result_type(_promotion_proxy(a), _promotion_proxy(b)))
        return function(as_dtype(a, common), as_dtype(b, common))

    return convert


def _promotion_proxy(operand: Any) -> Any:
    """Something that promotes as the operand does: rank 0 counts for less than a higher one."""
    if isinstance(operand, Tensor):
        return torch.empty([0][: operand.ndim], dtype=torch_dtype(operand.dtype), device="meta")
    return 0 if isinstance(operand, Dim) else operand


def _predicate(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda result, x: function(x)


def _sign(x: Any) -> Any:
    return x if x.dtype == bool else nn.select(x != x, 0, nn.sign(x))


_SAME_NAME = (
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "floor", "ceil", "trunc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh", "reciprocal", "copysign", "floor_divide"),
    *("maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
)
_PROMOTING: dict[Any, Callable[..., Any]] = {
    **{getattr(aten, name): getattr(np, name) for name in _SAME_NAME},
    aten.mul: np.multiply,
    aten.neg: np.negative,
    aten.abs: np.absolute,
    aten.sign: _sign,
    aten.round.default: nn.rint,
    aten.rsqrt: lambda x: 1 / nn.sqrt(x),
    aten.erf: nn.erf,
    aten.bitwise_not: np.invert,
    aten.bitwise_left_shift: nn.left_shift,
    aten.bitwise_right_shift: nn.right_shift,
    aten.__lshift__: nn.left_shift,
    aten.__rshift__: nn.right_shift,
    aten.clamp: nn.clip,
    aten.relu: nn.relu,
    aten.sigmoid: nn.sigmoid,
    aten.silu: nn.silu,
    aten.mish: nn.mish,
    aten.hardswish: nn.hard_swish,
    aten.hardsigmoid: lambda x: nn.hard_sigmoid(x, alpha=1 / 6),
    aten.hardtanh: lambda x, low=-1, high=1: nn.clip(x, low, high),
}
_COMPARING = {
    aten.eq: nn.equal,
    aten.ne: nn.not_equal,
    aten.lt: nn.less,
    aten.le: nn.less_equal,
    aten.gt: nn.greater,
    aten.ge: nn.greater_equal,
}
_PREDICATES = {aten.isnan: np.isnan, aten.isinf: np.isinf, aten.signbit: np.signbit}

for _table, _adapt in (
    (_PROMOTING, _promoting),
    (_COMPARING, _comparing),
    (_PREDICATES, _predicate),
):
    for _op, _function in _table.items():
        converts(_op)(_adapt(_function))


def scaled(x: Any, factor: Any, dtype: Any) -> Any:
    x = as_dtype(x, dtype)
    return x if factor == 1 else x * as_dtype(factor, dtype)


@converts(aten.add)
def add(result: ResultType, a: Any, b: Any, alpha: Any = 1) -> Any:
    return as_dtype(a, result.opmath) + scaled(b, alpha, result.opmath)


@converts(aten.sub)
def subtract(result: ResultType, a: Any, b: Any, alpha: Any = 1) -> Any:
    return as_dtype(a, result.opmath) - scaled(b, alpha, result.opmath)


@converts(aten.div)
def divide(result: ResultType, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    a, b = as_dtype(a, result.opmath), as_dtype(b, result.opmath)
    if rounding_mode == "trunc":
        return nn.trunc(a / b) if result.opmath.kind == "f" else nn.trunc_divide(a, b)
    return a // b if rounding_mode == "floor" else a / b


@converts(aten.remainder)
def remainder(result: ResultType, a: Any, b: Any) -> Tensor:
    """Here torch rounds a number to the half type first, which can move the result by a period."""
    return nn.remainder(as_dtype(a, result.dtype), as_dtype(b, result.dtype))


@converts(aten.fmod)
def fmod(result: ResultType, a: Any, b: Any) -> Tensor:
    return nn.fmod(as_dtype(a, result.dtype), as_dtype(b, result.dtype))


@converts(aten.pow)
def power(result: ResultType, base: Any, exponent: Any) -> Any:
    base = as_dtype(base, result.opmath)
    if not isinstance(exponent, Tensor) and exponent in _POWERS:
        return _POWERS[exponent](base)
    return nn.power(base, as_dtype(exponent, result.opmath))


# torch takes these ways too, so that the root of minus infinity is NaN for both.
_POWERS: dict[Any, Callable[[Any], Any]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: nn.sqrt,
    -0.5: lambda x: 1 / nn.sqrt(x),
}


@converts(aten.where.self)
def where(result: ResultType, condition: Tensor, a: Any, b: Any) -> Tensor:
    return nn.select(condition, as_dtype(a, result.dtype), as_dtype(b, result.dtype))


@converts(aten.gelu.default)
def gelu(result: ResultType, x: Tensor, *, approximate: Any = "none") -> Tensor:
    return nn.gelu(x, approximate=approximate)


@converts(aten.leaky_relu.default)
def leaky_relu(result: ResultType, x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return nn.leaky_relu(x, alpha=negative_slope)


@converts(aten.elu.default)
def elu(result: ResultType, x: Any, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Any:
    x = as_dtype(x, result.opmath)
    below = scaled(nn.expm1(scaled(x, input_scale, x.dtype)), alpha * scale, x.dtype)
    return nn.select(x < 0, below, scaled(x, scale, x.dtype))


@converts(aten._to_copy.default, aten.clone.default, aten.lift_fresh_copy.default)
@converts(aten.alias.default, aten.detach.default, prims.convert_element_type.default)
def convert_dtype(result: ResultType, x: Tensor, *dtype: Any, **placement: Any) -> Tensor:
    return as_dtype(x, result.dtype)
