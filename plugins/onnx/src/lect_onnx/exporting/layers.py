"""The layers of networks. Those that ONNX has whole stay whole, which runtimes are tuned for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

import lect
import lect_nn_ops as nn
from lect import Operation, Size, Tensor
from lect_onnx.converters.recurrent import ACTIVATIONS
from lect_onnx.exporting.graph import GraphBuilder
from lect_onnx.exporting.movement import as_int64
from lect_onnx.exporting.translation import rule, substitute

_ACTIVATIONS: dict[Any, str] = {
    nn.elu: "Elu",
    nn.gelu: "Gelu",
    nn.hard_sigmoid: "HardSigmoid",
    nn.hard_swish: "HardSwish",
    nn.leaky_relu: "LeakyRelu",
    nn.mish: "Mish",
    nn.relu: "Relu",
    nn.selu: "Selu",
    nn.sigmoid: "Sigmoid",
    nn.softplus: "Softplus",
    nn.softsign: "Softsign",
}


@rule(*_ACTIVATIONS)
def _activation(graph: GraphBuilder, op: Any, x: Tensor, **options: Any) -> str | None:
    is_common = x.dtype in (np.float16, np.float32)  # Runtimes have few of these for other types.
    return graph.node(_ACTIVATIONS[op.definition], x, **options) if is_common else None


@rule(nn.softmax, nn.log_softmax)
def _softmax(graph: GraphBuilder, op: Operation, x: Tensor, *, axes: Sequence[int]) -> str | None:
    op_type = "Softmax" if op.definition is nn.softmax else "LogSoftmax"
    return graph.node(op_type, x, axis=axes[0]) if len(axes) == 1 else None


@rule(nn.layer_norm)
def _layer_norm(
    graph: GraphBuilder, op: Operation, x: Tensor, scale: Any, bias: Any, *, axes: Any, eps: float
) -> str | None:
    first = x.ndim - len(axes)
    is_trailing = axes and sorted(axis % x.ndim for axis in axes) == list(range(first, x.ndim))
    if not is_trailing or scale is None or x.dtype == np.float64:
        return None
    if any(operand is not None and operand.shape != x.shape[first:] for operand in (scale, bias)):
        return None
    return graph.node("LayerNormalization", x, scale, bias, axis=first, epsilon=eps)


@rule(nn.batch_norm)
def _batch_norm(
    graph: GraphBuilder, op: Any, *operands: Tensor, eps: float, layout: str
) -> str | None:
    return graph.node("BatchNormalization", *operands, epsilon=eps) if layout == "NCHW" else None


def _fit_attribute(*groups: Sequence[Size] | None) -> bool:
    return all(isinstance(n, int) and n >= 0 for group in groups for n in group or ())


def _padded(x: Any, pads: Sequence[Size], value: Any = None) -> Any:
    rank = len(pads) // 2
    return nn.pad(x, value, pads=[0, 0, *pads[:rank], 0, 0, *pads[rank:]])


@substitute(nn.conv)
def _conv_after_padding(x: Tensor, w: Tensor, bias: Any, *, pads: Any, **options: Any) -> Any:
    return None if _fit_attribute(pads) else nn.conv(_padded(x, pads), w, bias, **options)


@substitute(nn.conv_transpose)
def _conv_transpose_then_cropping(
    x: Tensor, w: Tensor, bias: Any, *, pads: Any, output_padding: Any, **options: Any
) -> Any:
    rank = x.ndim - 2
    pads, extras = pads or [0] * (2 * rank), output_padding or [0] * rank
    room = [s - 1 - n for s, n in zip(options["strides"] or [1] * rank, extras, strict=True)]
    if _fit_attribute(pads, room):
        return None
    margins = [extra - n for extra, n in zip([*[0] * rank, *extras], pads, strict=True)]
    y = _padded(nn.conv_transpose(x, w, **options), margins)
    return y if bias is None else y + bias.reshape(bias.size, *[1] * rank)


@rule(nn.conv, nn.conv_transpose)
def _conv(graph: GraphBuilder, op: Operation, *operands: Any, groups: int, **window: Any) -> str:
    op_type = "Conv" if op.definition is nn.conv else "ConvTranspose"
    return graph.node(op_type, *operands, group=groups, **window)


@substitute(nn.max_pool)
def _max_pool_after_padding(x: Tensor, *, pads: Any, **window: Any) -> Any:
    if _fit_attribute(pads) or window["ceil_mode"]:
        return None
    lowest = -math.inf if x.element_type.kind == "f" else np.iinfo(x.dtype).min
    return nn.max_pool(_padded(x, pads, lowest), **window)


@substitute(nn.avg_pool)
def _avg_pool_after_padding(x: Tensor, *, pads: Any, count_include_pad: bool, **window: Any) -> Any:
    if _fit_attribute(pads) or window["ceil_mode"]:
        return None
    mean = nn.avg_pool(_padded(x, pads), **window)
    if count_include_pad:
        return mean
    ones = nn.broadcast_to(lect.constant(1, x.element_type), shape=[1, 1, *x.shape[2:]])
    return mean / nn.avg_pool(_padded(ones, pads), **window)


@rule(nn.max_pool, nn.avg_pool)
def _pool(
    graph: GraphBuilder, op: Operation, x: Tensor, *, kernel: Any, **window: Any
) -> str | None:
    if not _fit_attribute(kernel, window["pads"]):
        return None
    op_type = "MaxPool" if op.definition is nn.max_pool else "AveragePool"
    if window["ceil_mode"]:
        graph.contents.allow("ceil_mode")
    return graph.node(op_type, x, kernel_shape=kernel, **window)


@rule(nn.recurrent)
def _recurrent(
    graph: GraphBuilder,
    op: Operation,
    *operands: Any,
    cell: str,
    activations: Sequence[tuple[str, float, float]] | None,
    coupled_gates: bool,
    linear_before_reset: bool,
    **options: Any,
) -> list[str]:
    x, w, r, bias, lengths, *states = operands
    if lengths is not None and lengths.dtype != np.int32:
        lengths = graph.node("Cast", lengths, to=TensorProto.INT32)
    spellings = {name.lower(): name for name in ACTIVATIONS}
    chosen = [(spellings[name], values) for name, *values in activations or ()]
    for at, attribute in enumerate(["activation_alpha", "activation_beta"]):
        options[attribute] = [v[at] for name, v in chosen if at < len(ACTIVATIONS[name])] or None
    return graph.outputs_of(
        cell.upper(),
        len(op.results),
        *(x, w, r, bias, lengths, *states),
        hidden_size=r.shape[2] if isinstance(r.shape[2], int) else None,
        activations=[name for name, _ in chosen] or None,
        input_forget=coupled_gates if cell == "lstm" else None,
        linear_before_reset=linear_before_reset if cell == "gru" else None,
        **options,
    )


@rule(nn.dft)
def _dft(
    graph: GraphBuilder, op: Operation, x: Tensor, *, length: Size, axis: int, **kind: bool
) -> str:
    return graph.node("DFT", x, graph.scalar(length), np.int64(axis % x.ndim), **kind)


@rule(nn.roi_align)
def _roi_align(
    graph: GraphBuilder, op: Any, x: Tensor, boxes: Tensor, at: Tensor, **options: Any
) -> str:
    return graph.node(
        "RoiAlign",
        *(x, boxes, as_int64(graph, at)),
        coordinate_transformation_mode="half_pixel"
        if options["half_pixel"]
        else "output_half_pixel",
        mode=options["mode"],
        output_height=options["shape"][0],
        output_width=options["shape"][1],
        sampling_ratio=options["samples"],
        spatial_scale=options["scale"],
    )


@rule(nn.non_max_suppression)
def _non_max_suppression(graph: GraphBuilder, op: Operation, *operands: Any, centered: bool) -> str:
    return graph.node("NonMaxSuppression", *operands, center_point_box=centered)
