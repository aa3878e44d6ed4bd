"""The `integer` dialect's conversions between real numbers and levels."""

from __future__ import annotations

from typing import Any

from lect import ElementType, LectError, Operation, Tensor
from lect_onnx.exporting.graph import GraphBuilder, code_of
from lect_onnx.exporting.translation import rule


@rule("integer.quantize", "integer.dequantize")
def _linear(
    graph: GraphBuilder,
    op: Operation,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    *,
    axis: int | None,
    group: int | None,
    to: ElementType | None = None,
) -> str:
    """ONNX has one scale, a vector of them along an axis, or one for each block of an axis."""
    parameters: list[Any] = [scale] if zero_point is None else [scale, zero_point]
    if parameters[-1].shape != scale.shape:
        raise LectError("ONNX needs scales and zero points of one shape")
    varying = [k for k, extent in enumerate(scale.shape, x.ndim - scale.ndim) if extent != 1]
    if group is None and len(varying) < 2:
        axis = varying[0] if varying and axis is None else axis
        shape = graph.vector([scale.size] if varying else [])
        parameters = [graph.node("Reshape", p, shape) if p.ndim else p for p in parameters]
    else:
        axis, group = axis or 0, group or 1
        blocks = list(x.shape)
        blocks[axis] = (blocks[axis] + group - 1) // group
        if list(scale.shape) != blocks:
            parameters = [graph.node("Expand", p, graph.vector(blocks)) for p in parameters]
    if to is None:
        return graph.node("DequantizeLinear", x, *parameters, axis=axis, block_size=group)
    return graph.node(
        "QuantizeLinear", x, *parameters, axis=axis, block_size=group, output_dtype=code_of(to)
    )
