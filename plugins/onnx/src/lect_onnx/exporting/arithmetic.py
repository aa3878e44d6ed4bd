"""Elementwise ops and reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import ElementType, Operation, Size, Tensor
from lect_onnx.exporting.graph import GraphBuilder, code_of
from lect_onnx.exporting.translation import rule, substitute

_SAME: dict[Any, str] = {
    nn.absolute: "Abs",
    nn.acos: "Acos",
    nn.acosh: "Acosh",
    nn.add: "Add",
    nn.asin: "Asin",
    nn.asinh: "Asinh",
    nn.atan: "Atan",
    nn.atanh: "Atanh",
    nn.bitwise_and: "BitwiseAnd",
    nn.bitwise_or: "BitwiseOr",
    nn.bitwise_xor: "BitwiseXor",
    nn.ceil: "Ceil",
    nn.cos: "Cos",
    nn.cosh: "Cosh",
    nn.det: "Det",
    nn.divide: "Div",
    nn.equal: "Equal",
    nn.erf: "Erf",
    nn.exp: "Exp",
    nn.floor: "Floor",
    nn.greater: "Greater",
    nn.greater_equal: "GreaterOrEqual",
    nn.invert: "BitwiseNot",
    nn.isinf: "IsInf",
    nn.isnan: "IsNaN",
    nn.less: "Less",
    nn.less_equal: "LessOrEqual",
    nn.log: "Log",
    nn.matmul: "MatMul",
    nn.maximum: "Max",
    nn.minimum: "Min",
    nn.multiply: "Mul",
    nn.negative: "Neg",
    nn.power: "Pow",
    nn.remainder: "Mod",
    nn.rint: "Round",
    nn.select: "Where",
    nn.sign: "Sign",
    nn.sin: "Sin",
    nn.sinh: "Sinh",
    nn.sqrt: "Sqrt",
    nn.subtract: "Sub",
    nn.tan: "Tan",
    nn.tanh: "Tanh",
    nn.trunc_divide: "Div",
}
_ON_BOOLS = {
    "Abs": "Identity",
    "BitwiseAnd": "And",
    "BitwiseNot": "Not",
    "BitwiseOr": "Or",
    "BitwiseXor": "Xor",
    "Max": "Or",
    "Min": "And",
}
_REDUCTIONS = {
    nn.reduce_max: "ReduceMax",
    nn.reduce_mean: "ReduceMean",
    nn.reduce_min: "ReduceMin",
    nn.reduce_prod: "ReduceProd",
    nn.reduce_sum: "ReduceSum",
}


def _kind(x: Tensor) -> str:
    return x.element_type.kind


@rule(*_SAME)
def _same(graph: GraphBuilder, op: Any, *operands: Tensor) -> str:
    op_type = _SAME[op.definition]
    if _kind(operands[-1]) == "b":
        op_type = _ON_BOOLS.get(op_type, op_type)
    return graph.node(op_type, *operands)


@rule(nn.fmod)
def _fmod(graph: GraphBuilder, op: Operation, a: Tensor, b: Tensor) -> str:
    return graph.node("Mod", a, b, fmod=1)


@rule(nn.left_shift, nn.right_shift)
def _shift(graph: GraphBuilder, op: Operation, a: Tensor, b: Tensor) -> str:
    direction = "LEFT" if op.definition is nn.left_shift else "RIGHT"
    return graph.node("BitShift", a, b, direction=direction)


@rule(nn.cast)
def _cast(graph: GraphBuilder, op: Operation, x: Tensor, *, to: ElementType) -> str:
    saturate = 0 if to.dtype.name.startswith("float8") else None
    return graph.node("Cast", x, to=code_of(to), saturate=saturate)


@rule(nn.bitcast)
def _bitcast(graph: GraphBuilder, op: Operation, x: Tensor, *, to: ElementType) -> str:
    return graph.node("BitCast", x, to=code_of(to))


@rule(*_REDUCTIONS)
def _reduce(
    graph: GraphBuilder, op: Any, x: Tensor, *, axes: Sequence[int] | None, keepdims: bool
) -> str:
    axes = range(x.ndim) if axes is None else [axis % x.ndim for axis in axes]
    if not axes:
        return graph.name_of(x)
    return graph.node(_REDUCTIONS[op.definition], x, graph.vector(axes), keepdims=keepdims)


@rule(nn.argmax, nn.argmin)
def _search(
    graph: GraphBuilder, op: Operation, x: Any, *, axis: int, keepdims: bool, last: bool
) -> str:
    if _kind(x) == "b":
        x = graph.node("Cast", x, to=code_of(x.ir_context.foundation.element_type(np.int32)))
    op_type = "ArgMax" if op.definition is nn.argmax else "ArgMin"
    return graph.node(op_type, x, axis=axis, keepdims=keepdims, select_last_index=last)


@rule(nn.cumsum, nn.cumprod)
def _running(graph: GraphBuilder, op: Operation, x: Tensor, *, axis: int, **options: bool) -> str:
    op_type = "CumSum" if op.definition is nn.cumsum else "CumProd"
    return graph.node(op_type, x, np.int64(axis), **options)


@rule(nn.top_k)
def _top_k(
    graph: GraphBuilder, op: Any, x: Tensor, *, k: Size, axis: int, largest: bool
) -> list[str]:
    return graph.outputs_of("TopK", 2, x, graph.vector([k]), axis=axis, largest=largest)


@substitute(nn.argsort)
def _argsort(x: Tensor, *, axis: int, descending: bool) -> Tensor:
    keys = x.astype(np.int32) if _kind(x) == "b" else x
    return nn.top_k(keys, k=x.shape[axis], axis=axis, largest=descending)[1]


@substitute(nn.not_equal)
def _not_equal(a: Tensor, b: Tensor) -> Tensor:
    return ~(a == b)


for _order in (nn.less, nn.less_equal, nn.greater, nn.greater_equal):
    substitute(_order)(
        lambda a, b, order=_order: (
            order(a.astype(np.int32), b.astype(np.int32)) if _kind(a) == "b" else None
        )
    )


@substitute(nn.select)
def _select(condition: Tensor, a: Tensor, b: Tensor) -> Any:
    if _kind(condition) != "b":
        return nn.select(condition.astype(np.bool_), a, b)
    return (condition & a) | (~condition & b) if _kind(a) == "b" else None


@substitute(nn.negative)
def _negative(x: Tensor) -> Any:
    return 0 - x if _kind(x) == "u" else None


@substitute(nn.floor, nn.ceil, nn.rint)
def _rounding(x: Tensor) -> Any:
    return None if _kind(x) == "f" else x


@substitute(nn.trunc)
def _trunc(x: Tensor) -> Tensor:
    return nn.select(x < 0, nn.ceil(x), nn.floor(x))


@substitute(nn.remainder)
def _remainder(a: Tensor, b: Tensor) -> Any:
    if _kind(a) != "f":
        return None
    rest = nn.fmod(a, b)
    return nn.select((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@substitute(nn.floor_divide)
def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if _kind(a) == "f":
        rest = nn.fmod(a, b)
        whole = nn.rint((a - rest) / b)
        floored = nn.select((rest != 0) & ((rest < 0) != (b < 0)), whole - 1, whole)
        return nn.select(b == 0, a / b, floored)
    whole = nn.trunc_divide(a, b)
    return whole - ((whole * b != a) & ((a < 0) != (b < 0))).astype(a.element_type)


def _unsigned(x: Tensor) -> Tensor:
    return x.astype(f"uint{x.element_type.bits}")


@substitute(nn.left_shift)
def _left_shift(a: Tensor, b: Tensor) -> Any:
    return (_unsigned(a) << _unsigned(b)).astype(a.element_type) if _kind(a) == "i" else None


@substitute(nn.right_shift)
def _right_shift(a: Tensor, b: Tensor) -> Any:
    if _kind(a) != "i":
        return None
    sign = -(a < 0).astype(a.element_type)
    return (_unsigned(a ^ sign) >> _unsigned(b)).astype(a.element_type) ^ sign


def _has_sign(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


@substitute(nn.copysign)
def _copysign(a: Tensor, b: Tensor) -> Tensor:
    return abs(a) * (1 - 2 * _has_sign(b).astype(a.element_type))


@substitute(nn.atan2)
def _atan2(a: Tensor, b: Tensor) -> Tensor:
    slope = nn.select(a == 0, b * 0, nn.select(abs(a) == abs(b), 1, abs(a / b)))
    angle = nn.atan(nn.select(nn.isinf(b) & (a == 0), 0, slope))
    return nn.copysign(nn.select(_has_sign(b), math.pi - angle, angle), a)


@substitute(nn.exp2)
def _exp2(x: Tensor) -> Tensor:
    return nn.power(2, x)


def _logarithm(x: Tensor, base: int) -> Tensor:
    """ONNX has only the natural one. In f64, the quotient's error is lost in a narrower result."""
    return (nn.log(x.astype(np.float64)) / math.log(base)).astype(x.element_type)


@substitute(nn.log2)
def _log2(x: Tensor) -> Tensor:
    return _logarithm(x, 2)


@substitute(nn.log10)
def _log10(x: Tensor) -> Tensor:
    return _logarithm(x, 10)


@substitute(nn.expm1)
def _expm1(x: Tensor) -> Tensor:
    return nn.tanh(x / 2) * (nn.exp(x) + 1)


@substitute(nn.log1p)
def _log1p(x: Tensor) -> Tensor:
    """The factor undoes the rounding of the sum."""
    rounded = 1 + x
    return nn.select((rounded == 1) | (x == math.inf), x, nn.log(rounded) * (x / (rounded - 1)))
