"""Ops on quantised weights and activations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

import lect_builtin
import lect_nn_ops as nn
from lect import LectError, Size, Tensor, sizes
from lect_onnx.converters import pooling, quantization
from lect_onnx.converters.axes import normalized
from lect_onnx.converters.broadcasting import broadcastable
from lect_onnx.converters.linear import matmul
from lect_onnx.converters.microsoft import contrib, refuse
from lect_onnx.converters.microsoft.fused import plus
from lect_onnx.converters.quantization import dequantize_linear, matmul_integer, quantize_linear
from lect_onnx.errors import UnsupportedError
from lect_onnx.importing.registry import NodeInfo
from lect_onnx.importing.value import OnnxValue

_UNSIGNED = {2: TensorProto.UINT2, 4: TensorProto.UINT4, 8: TensorProto.UINT8}

contrib("QuantizeLinear")(quantize_linear)
contrib("DequantizeLinear")(dequantize_linear)


def _unpacked(data: OnnxValue, bits: int, rows: Sequence[Size], node: NodeInfo) -> Tensor:
    """Bytes as the integers in them, lowest first, without a copy. Each row starts a byte."""
    if bits not in _UNSIGNED:
        raise UnsupportedError(f"integers of {bits} bits are not supported")
    raw, element = data.required_constant("packed integers"), node.element_type(_UNSIGNED[bits])
    shape = [*rows, raw.size * 8 // bits // sizes.product(rows)]
    type = lect_builtin.TensorType.get(element.ir_context, shape, element)
    return lect_builtin.packed_constant(raw.reshape(-1), type)


def _dequantized(
    q: Tensor, scales: Tensor, zero: OnnxValue | None, axis: int, group: int, node: NodeInfo
) -> Any:
    """For integers that were packed in bytes, as their zero points are unless those are floats."""
    if zero is None:
        middle = np.full(scales.shape, 1 << q.element_type.bits - 1)  # type: ignore[type-var]
        zero_point = OnnxValue.of(middle, q.element_type).tensor
    elif zero.element.kind == "f":
        groups = q.reshape(*scales.shape, group).astype(scales.element_type)
        centred = groups - zero.tensor.reshape(*scales.shape, 1)
        return (centred * scales[..., None]).reshape(q.shape)
    else:
        zero_point = _unpacked(zero, q.element_type.bits, scales.shape[:-1], node)
        zero_point = zero_point[..., : scales.shape[-1]]
    return dequantize_linear(q, scales, zero_point, axis=axis, block_size=group, node=node)


@contrib("MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    b: OnnxValue,
    scales: Tensor,
    zero: OnnxValue | None,
    g_idx: Tensor | None,
    bias: Tensor | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # It allows less precision, as `precision=` does in lect.
    node: NodeInfo,
) -> Tensor:
    refuse(g_idx=g_idx)
    q = _unpacked(b, bits, [N], node)
    weights = _dequantized(q, scales.reshape(N, -1), zero, 1, block_size, node)
    if q.shape[1] != K:  # The last block is padded.
        a = nn.pad(a, pads=[*[0] * (2 * a.ndim - 1), q.shape[1] - K])
    return plus(matmul(a, weights.T, node=node), bias)


@contrib("GatherBlockQuantized")
def gather_block_quantized(
    data: OnnxValue,
    indices: Tensor,
    scales: Tensor,
    zero: OnnxValue | None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    node: NodeInfo,
) -> Any:
    if data.element.bits == 8:
        q = _unpacked(data, bits, data.shape[:-1], node)
        table = _dequantized(q, scales, zero, quantize_axis, block_size, node)
    else:
        options = {"axis": quantize_axis, "block_size": block_size}
        zero_point = zero.tensor if zero else None
        table = dequantize_linear(data.tensor, scales, zero_point, node=node, **options)
    return nn.gather(table, indices, axis=gather_axis)


@contrib("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None,
    b_zero: Tensor | None,
    bias: Tensor | None,
    *,
    node: NodeInfo,
) -> Tensor:
    total = matmul_integer(a, b, a_zero, b_zero, node=node).astype(a_scale.element_type.carrier)
    return plus((total * (a_scale * b_scale)).astype(a_scale.element_type), bias)


@contrib("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    bias: Tensor | None,
    *,
    node: NodeInfo,
) -> Tensor:
    q, scale, zero = quantization.dynamic_quantize_linear(a, node=node)
    return matmul_integer_to_float(q, b, scale, b_scale, zero, b_zero, bias, node=node)


@contrib("QGemm")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None,
    y_scale: Tensor | None,
    y_zero: Tensor | None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    node: NodeInfo,
) -> Any:
    total = matmul_integer(a.T if transA else a, b.T if transB else b, a_zero, b_zero, node=node)
    y = plus(total, c).astype(np.float32) * (alpha * a_scale * b_scale)
    return y if y_scale is None else quantize_linear(y, y_scale, y_zero, node=node)


def _on_reals(
    function: Callable[..., Any], inputs: Sequence[Any], output: Sequence[Any], node: NodeInfo
) -> Any:
    """Each of `inputs` is followed by its scale and zero point, and `output` is just those two."""
    if not inputs or len(inputs) % 3 or not 0 < len(output) <= 2:
        raise LectError("takes a scale and a zero point for each operand, and for the result")
    reals = [dequantize_linear(*inputs[k : k + 3], node=node) for k in range(0, len(inputs), 3)]
    scale, zero, *_ = *output, None
    zero = OnnxValue.of(0, inputs[0].element_type).tensor if zero is None else zero
    return quantize_linear(function(*reals), scale, zero, node=node)


def _unary(function: Callable[[Tensor], Any], inputs: Sequence[Any], node: NodeInfo) -> Any:
    return _on_reals(function, inputs[:3], inputs[3:], node)


def _with_channels_first(function: Callable[[Tensor], Any], channels_last: int) -> Any:
    def moved(x: Any) -> Any:
        return np.moveaxis(function(np.moveaxis(x, -1, 1)), 1, -1)

    return moved if channels_last else function


@contrib("QLinearAdd", "QLinearMul")
def qlinear_binary(*inputs: Tensor | None, node: NodeInfo) -> Any:
    op = nn.add if node.op_type == "QLinearAdd" else nn.multiply
    return _on_reals(lambda *xs: op(*broadcastable(node, *xs)), inputs[:6], inputs[6:], node)


@contrib("QLinearWhere")
def qlinear_where(condition: Tensor, *inputs: Tensor | None, node: NodeInfo) -> Any:
    def where(*sides: Tensor) -> Tensor:
        return nn.select(*broadcastable(node, condition, *sides))

    return _on_reals(where, inputs[:6], inputs[6:], node)


@contrib("QLinearConcat")
def qlinear_concat(*inputs: Tensor | None, axis: int, node: NodeInfo) -> Any:
    return _on_reals(lambda *xs: nn.concat(*xs, axis=axis), inputs[2:], inputs[:2], node)


@contrib("QLinearSigmoid")
def qlinear_sigmoid(*inputs: Tensor | None, node: NodeInfo) -> Any:
    return _unary(nn.sigmoid, inputs, node)


@contrib("QLinearLeakyRelu")
def qlinear_leaky_relu(*inputs: Tensor | None, alpha: float = 0.01, node: NodeInfo) -> Any:
    return _unary(lambda x: nn.leaky_relu(x, alpha=alpha), inputs, node)


@contrib("QLinearSoftmax")
def qlinear_softmax(*inputs: Tensor | None, opset: int, axis: int = -1, node: NodeInfo) -> Any:
    def softmax(x: Tensor) -> Tensor:
        first = normalized(axis, x.ndim)
        return nn.softmax(x, axes=range(first, x.ndim) if opset < 13 else [first])

    return _unary(softmax, inputs, node)


@contrib("QLinearReduceMean")
def qlinear_mean(*inputs: Tensor | None, axes: Sequence[int], keepdims: int, node: NodeInfo) -> Any:
    return _unary(lambda x: nn.reduce_mean(x, axes=axes, keepdims=bool(keepdims)), inputs, node)


@contrib("QLinearGlobalAveragePool")
def qlinear_global_pool(*inputs: Tensor | None, channels_last: int = 0, node: NodeInfo) -> Any:
    def pool(x: Tensor) -> Tensor:
        return nn.reduce_mean(x, axes=range(2, x.ndim), keepdims=True)

    return _unary(_with_channels_first(pool, channels_last), inputs, node)


@contrib("QLinearAveragePool")
def qlinear_pool(
    *inputs: Tensor | None, channels_last: int = 0, node: NodeInfo, **window: Any
) -> Any:
    def pool(x: Tensor) -> Any:
        return pooling.average_pool(x, node=node, **window)

    return _unary(_with_channels_first(pool, channels_last), inputs, node)


@contrib("QLinearConv")
def qlinear_conv(x: Tensor, *rest: Tensor | None, channels_last: int = 0, **window: Any) -> Any:
    parameters: Any = [*rest, None][:8]
    conv = _with_channels_first(
        lambda x: quantization.qlinear_conv(x, *parameters, **window), channels_last
    )
    return conv(x)
