"""Real numbers as narrow ones, `x = (q - zero_point) * scale`, and matmuls of those.

Where the `integer` dialect is installed, integers go to its ops, which have the fast kernels.
Without it, and for narrow floats, the same arithmetic is built of `nn` ops.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

import lect
import lect_nn_ops as nn
from lect import ElementType, LectError, Tensor
from lect_onnx.converters.axes import normalized
from lect_onnx.converters.broadcasting import broadcastable
from lect_onnx.converters.casts import cast_to, widened
from lect_onnx.converters.convolution import conv, conv_attributes
from lect_onnx.converters.linear import matmul
from lect_onnx.importing.registry import NodeInfo, converter


def _integer_op(name: str, element: ElementType) -> lect.OpDefinition | None:
    dialect = element.ir_context.available_dialects.get("integer")
    return dialect.ops[name] if dialect and element.kind in "iu" else None


def _spread(parameter: Tensor | None, x: Tensor, axis: int, block_size: int = 0) -> Any:
    """A scale or zero point for the tensor, an axis or blocks, so that it broadcasts to x."""
    if parameter is None:
        return None
    if parameter.size == 1:
        return parameter.reshape(())
    axis = normalized(axis, x.ndim)
    extent, shape = x.shape[axis], list(x.shape)
    if block_size > 0:
        shape[axis] = (extent + block_size - 1) // block_size
    else:
        shape = [extent]
    message = f"a scale or zero point must have the shape {shape}, not {list(parameter.shape)}"
    if parameter.ndim != len(shape):
        raise LectError(message)
    for actual, wanted in zip(parameter.shape, shape, strict=True):
        lect.require_equal(actual, wanted, message)
    if block_size > 0:
        return np.repeat(parameter, block_size, axis)[(*[slice(None)] * axis, slice(extent))]
    return parameter.reshape(extent, *[1] * (x.ndim - 1 - axis))


def _centred(q: Tensor, zero_point: Tensor | None) -> Tensor:
    exact = np.float32 if q.element_type.kind == "f" else np.int32
    return q.astype(exact) if zero_point is None else q.astype(exact) - zero_point.astype(exact)


def _narrowed(levels: Tensor, zero_point: Tensor | None, to: ElementType, saturate: int = 1) -> Any:
    if to.kind == "f":
        return cast_to(levels.astype(np.float32) - _negated(zero_point), to, saturate)
    low = -(1 << (to.bits - 1)) if to.kind == "i" else 0
    shifted = nn.rint(levels).astype(np.float32) - _negated(zero_point)
    return np.clip(shifted, low, low + (1 << to.bits) - 1).astype(to)


def _negated(zero_point: Tensor | None) -> Any:
    """What to subtract. It is never -0, so that a zero keeps its sign."""
    return 0.0 if zero_point is None else 0.0 - zero_point.astype(np.float32)


@converter("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    node: NodeInfo,
) -> Any:
    to = node.element_type(output_dtype or TensorProto.UINT8)
    if zero_point is not None:
        if output_dtype and zero_point.element_type is not to:
            raise LectError(f"the zero point must be of {to}, not {zero_point.element_type}")
        to = zero_point.element_type
    real = node.element_type(precision) if precision else scale.element_type
    if real.kind != "f" or real.bits == 8:
        real = node.element_type(TensorProto.FLOAT if real.kind == "f" else TensorProto.DOUBLE)
    x, scale = x.astype(real), _spread(scale.astype(real), x, axis, block_size)
    zero_point = _spread(zero_point, x, axis, block_size)
    if quantize := _integer_op("quantize", to):
        return quantize(x, scale, zero_point, to=to)
    return _narrowed(x / scale, zero_point, to, saturate)


@converter("DequantizeLinear")
def dequantize_linear(
    q: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    node: NodeInfo,
) -> Any:
    real = node.element_type(output_dtype) if output_dtype else scale.element_type
    if real is not scale.element_type and real.bits < 32 and scale.element_type.bits > 8:
        # As in ONNX Runtime, the result is rounded to the output's type and the scale is not.
        wide = dequantize_linear(
            q, widened(scale), zero_point, axis=axis, block_size=block_size, node=node
        )
        return wide.astype(real)
    scale = scale.astype(real)
    dequantize = _integer_op("dequantize", q.element_type)
    if dequantize and scale.size != 1:
        axis = normalized(axis, q.ndim)
        return dequantize(q, scale, zero_point, axis=axis, group=block_size or None)
    scale, zero_point = (_spread(each, q, axis, block_size) for each in (scale, zero_point))
    if dequantize:
        return dequantize(q, scale, zero_point)
    return (_centred(q, zero_point).astype(np.float32) * scale.astype(np.float32)).astype(real)


@converter("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor, *, node: NodeInfo) -> tuple[Tensor, Tensor, Tensor]:
    low, high = nn.minimum(nn.reduce_min(x), 0.0), nn.maximum(nn.reduce_max(x), 0.0)
    scale = nn.select(low == high, 1, (high - low) / 255)
    zero_point = nn.rint(nn.minimum(nn.maximum(0 - low / scale, 0.0), 255.0)).astype(np.uint8)
    return quantize_linear(x, scale, zero_point, node=node), scale, zero_point


def _by_row(parameter: Tensor | None) -> Any:
    """A vector for the LHS of a matmul has an element for each row."""
    return parameter[:, None] if _is_vector(parameter) else _by_column(parameter)  # type: ignore[index]


def _by_column(parameter: Tensor | None) -> Any:
    return parameter.reshape(()) if parameter is not None and parameter.size == 1 else parameter


def _is_vector(parameter: Tensor | None) -> bool:
    return parameter is not None and parameter.ndim == 1 and parameter.size != 1


@converter("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None, *, node: NodeInfo
) -> Any:
    a, b = broadcastable(node, a, b, skipped=2)
    a_zero, b_zero = _by_row(a_zero), _by_column(b_zero)
    integer_matmul = _integer_op("matmul", a.element_type)
    if integer_matmul and b.element_type.kind != "f" and min(a.ndim, b.ndim) > 1:
        return integer_matmul(a, b, a_zero, b_zero)
    left, right = _centred(a, a_zero), _centred(b, b_zero)
    common = np.int32 if left.dtype == right.dtype == np.int32 else np.float32
    return matmul(left.astype(common), right.astype(common), node=node)


def _requantized(total: Tensor, scales: Sequence[Tensor], zero_point: Tensor) -> Any:
    """Sums of products, given the scales of both operands and that of the result."""
    left, right, result = (scale.astype(np.float32) for scale in scales)
    levels = total.astype(np.float32) * (left * right / result)
    if quantize := _integer_op("quantize", zero_point.element_type):
        return quantize(
            levels, lect.constant(1, np.float32), zero_point, to=zero_point.element_type
        )
    return _narrowed(levels, zero_point, zero_point.element_type)


@converter("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    node: NodeInfo,
) -> Any:
    scales = _by_row(a_scale), _by_column(b_scale), _by_row(y_scale)
    return _requantized(matmul_integer(a, b, a_zero, b_zero, node=node), scales, _by_row(y_zero))


@converter("ConvInteger")
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None, w_zero: Tensor | None, **window: Any
) -> Any:
    if x_zero is not None and x_zero.size != 1:
        return conv(
            _centred(x, _spread(x_zero, x, 1)), _centred(w, _spread(w_zero, w, 0)), None, **window
        )
    return nn.conv_integer(x, w, x_zero, w_zero, **conv_attributes(x, w, **window))


@converter("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None,
    **window: Any,
) -> Any:
    total = conv_integer(x, w, x_zero, w_zero, **window)
    if bias is not None:
        total = total + _spread(bias, total, 1)
    scales = [_spread(scale, total, 1) for scale in (x_scale, w_scale, y_scale)]
    return _requantized(total, scales, _spread(y_zero, total, 1))
