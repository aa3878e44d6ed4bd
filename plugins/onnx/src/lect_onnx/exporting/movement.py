"""Ops that move elements, and those that make or read sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

import lect_nn_ops as nn
from lect import Operation, Size, Tensor
from lect_onnx.exporting.graph import GraphBuilder
from lect_onnx.exporting.translation import rule

_INDEXED: dict[Any, str] = {
    nn.gather: "Gather",
    nn.gather_elements: "GatherElements",
    nn.gather_nd: "GatherND",
    nn.scatter_elements: "ScatterElements",
    nn.scatter_nd: "ScatterND",
}


def as_int64(graph: GraphBuilder, x: Tensor) -> str:
    return graph.name_of(x) if x.dtype == np.int64 else graph.node("Cast", x, to=TensorProto.INT64)


@rule(*_INDEXED)
def _indexed(
    graph: GraphBuilder, op: Any, x: Tensor, at: Tensor, *updates: Tensor, **options: Any
) -> str:
    return graph.node(_INDEXED[op.definition], x, as_int64(graph, at), *updates, **options)


@rule(nn.reshape)
def _reshape(graph: GraphBuilder, op: Operation, x: Tensor, *, shape: Sequence[Size]) -> str:
    return graph.node("Reshape", x, graph.vector(op.result.type.shape), allowzero=1)


@rule(nn.transpose)
def _transpose(graph: GraphBuilder, op: Operation, x: Tensor, *, axes: Sequence[int]) -> str:
    return graph.node("Transpose", x, perm=[axis % x.ndim for axis in axes] or None)


@rule(nn.broadcast_to, nn.expand)
def _broadcast_to(graph: GraphBuilder, op: Operation, x: Tensor, *, shape: Sequence[Size]) -> str:
    return graph.node("Expand", x, graph.vector(shape))


@rule(nn.slice_)
def _slice(
    graph: GraphBuilder,
    op: Operation,
    x: Tensor,
    *,
    starts: Sequence[Size],
    shape: Sequence[Size],
    steps: Sequence[int],
) -> str:
    # An end of -1 would count from the back, so a backward slice is taken forward, then flipped.
    forward, backward = [], []
    for axis, (start, count, step) in enumerate(zip(starts, shape, steps, strict=True)):
        first = start if step > 0 else start + (count - 1) * step
        if (first, count, abs(step)) != (0, x.shape[axis], 1):
            forward.append((first, first + count * abs(step), axis, abs(step)))
        if step < 0:
            backward.append((-1, -(1 << 63), axis, -1))
    name = graph.name_of(x)
    for rows in forward, backward:
        if rows:
            name = graph.node("Slice", name, *map(graph.vector, zip(*rows, strict=True)))
    return name


@rule(nn.concat)
def _concat(graph: GraphBuilder, op: Operation, *parts: Tensor, axis: int) -> str:
    return graph.node("Concat", *parts, axis=axis)


@rule(nn.pad)
def _pad(
    graph: GraphBuilder,
    op: Operation,
    x: Tensor,
    value: Tensor | None,
    *,
    pads: Sequence[Size],
    mode: str,
) -> str:
    fill = None if value is None else graph.node("Squeeze", value) if value.ndim else value
    return graph.node("Pad", x, graph.vector(pads), fill, mode=mode)


@rule(nn.iota)
def _iota(graph: GraphBuilder, op: Operation, *, count: Size) -> str:
    return graph.node("Range", np.int64(0), graph.scalar(count), np.int64(1))


@rule(nn.from_sizes)
def _from_sizes(graph: GraphBuilder, op: Operation, *, values: Sequence[Size]) -> str:
    return graph.vector(values)


@rule(nn.define_sizes)
def _define_sizes(graph: GraphBuilder, op: Operation, values: Tensor) -> str:
    shape = graph.node("Concat", as_int64(graph, values), graph.vector([0]), axis=0)
    for at, symbol in enumerate(op.result.type.shape[:-1]):
        graph.define_size(symbol, graph.node("Gather", shape, graph.vector([at])))
    return graph.node("Expand", np.False_, shape)


@rule(nn.nonzero)
def _nonzero(graph: GraphBuilder, op: Operation, x: Tensor) -> str:
    return graph.node("NonZero", x)


@rule(nn.unique)
def _unique(graph: GraphBuilder, op: Operation, x: Tensor, *, axis: int, sort: bool) -> list[str]:
    return graph.outputs_of("Unique", 4, x, axis=axis, sorted=sort)
