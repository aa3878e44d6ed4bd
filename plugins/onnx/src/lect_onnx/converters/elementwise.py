"""Arithmetic, logic and comparisons."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

import lect
import lect_nn_ops as nn
from lect import LectError, Tensor
from lect_onnx.converters.broadcasting import broadcastable
from lect_onnx.converters.casts import widened
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.value import OnnxValue

_UNARY: dict[str, Callable[[Tensor], Any]] = {
    "Abs": nn.absolute,
    "Acos": nn.acos,
    "Acosh": nn.acosh,
    "Asin": nn.asin,
    "Asinh": nn.asinh,
    "Atan": nn.atan,
    "Atanh": nn.atanh,
    "BitwiseNot": nn.invert,
    "Ceil": nn.ceil,
    "Cos": nn.cos,
    "Cosh": nn.cosh,
    "Erf": nn.erf,
    "Exp": nn.exp,
    "Expm1": nn.expm1,
    "Floor": nn.floor,
    "IsNaN": nn.isnan,
    "Log": nn.log,
    "Log1p": nn.log1p,
    "Neg": nn.negative,
    "Not": nn.invert,
    "Reciprocal": lambda x: nn.divide(1, x),
    "Round": nn.rint,
    "Sign": nn.sign,
    "Sin": nn.sin,
    "Sinh": nn.sinh,
    "Sqrt": nn.sqrt,
    "Tan": nn.tan,
    "Tanh": nn.tanh,
}

_BINARY = {
    "Add": nn.add,
    "And": nn.bitwise_and,
    "BitwiseAnd": nn.bitwise_and,
    "BitwiseOr": nn.bitwise_or,
    "BitwiseXor": nn.bitwise_xor,
    "Equal": nn.equal,
    "Greater": nn.greater,
    "GreaterOrEqual": nn.greater_equal,
    "Less": nn.less,
    "LessOrEqual": nn.less_equal,
    "Mul": nn.multiply,
    "Or": nn.bitwise_or,
    "Sub": nn.subtract,
    "Xor": nn.bitwise_xor,
}

_VARIADIC = {"Max": nn.maximum, "Min": nn.minimum}


@converter(*_UNARY)
def unary(x: Tensor, *, node: NodeInfo) -> Any:
    return _UNARY[node.op_type](x)


@converter(*_BINARY)
def binary(a: Tensor, b: Tensor, *, node: NodeInfo) -> Tensor:
    return _BINARY[node.op_type](*broadcastable(node, a, b))


@converter(*_VARIADIC)
def variadic(*operands: Tensor, node: NodeInfo) -> Tensor:
    return functools.reduce(_VARIADIC[node.op_type], broadcastable(node, *operands))


@converter("Sum", "Mean")
def sum_(*operands: Tensor, node: NodeInfo) -> Tensor:
    element = operands[0].element_type
    if node.op_type == "Sum" and len(operands) <= 2:
        return functools.reduce(nn.add, broadcastable(node, *operands))
    total = functools.reduce(nn.add, map(widened, broadcastable(node, *operands)))
    return (total if node.op_type == "Sum" else nn.divide(total, len(operands))).astype(element)


@converter("Div")
def divide(a: Tensor, b: Tensor, *, node: NodeInfo) -> Tensor:
    return (nn.trunc_divide if a.element_type.kind in "iu" else nn.divide)(
        *broadcastable(node, a, b)
    )


@converter("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0, node: NodeInfo) -> Tensor:
    return (nn.fmod if fmod else nn.remainder)(*broadcastable(node, a, b))


@converter("Pow")
def power(base: Tensor, exponent: OnnxValue, *, node: NodeInfo) -> Tensor:
    element, foundation = base.element_type, base.element_type.ir_context.foundation
    if element.kind != "f":
        dtype: Any = np.float64 if exponent.element.kind == "f" else np.int64
    elif _is_exact_in(exponent, element):
        return nn.power(*broadcastable(node, base, exponent.cast(element)))
    else:  # The exponent must not be rounded: -1 to the power 2049 is not -1 to the power 2048.
        dtype = np.promote_types(element.carrier.dtype, exponent.element.carrier.dtype)
    wide = foundation.element_type(dtype)
    return nn.power(*broadcastable(node, base.astype(wide), exponent.cast(wide))).astype(element)


def _is_exact_in(operand: OnnxValue, element: lect.ElementType) -> bool:
    if operand.element is element:
        return True
    if (constant := operand.constant) is None:
        return False
    with np.errstate(over="ignore"):
        values = constant.astype(np.float64)
        return np.array_equal(values.astype(element.dtype).astype(np.float64), values)


@converter("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: str, node: NodeInfo) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        raise LectError(f"there is no direction {direction!r}")
    return (nn.left_shift if direction == "LEFT" else nn.right_shift)(
        *broadcastable(node, x, amount)
    )


@converter("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    infinite = nn.isinf(x)
    if not detect_negative:
        infinite &= x > 0
    if not detect_positive:
        infinite &= x < 0
    return infinite


@converter("Where")
def where(condition: Tensor, a: Tensor, b: Tensor, *, node: NodeInfo) -> Tensor:
    return nn.select(*broadcastable(node, condition, a, b))


@converter("Clip")
def clip(x: Tensor, min: OnnxValue | None, max: OnnxValue | None, *, node: NodeInfo) -> Any:
    """A bound that is left out is the largest finite number, which before opset 11 was f32's."""
    element = x.element_type
    for bound, limit, sign in (min, nn.maximum, -1), (max, nn.minimum, 1):
        if bound is not None:
            x = limit(x, bound.cast(element))
        elif element.kind == "f" and (node.opset >= 11 or element.bits >= 32):
            dtype = element.dtype if node.opset >= 11 else np.float32
            largest = ml_dtypes.finfo(dtype).max  # type: ignore[no-untyped-call]
            x = limit(x, sign * float(largest))
    return x
