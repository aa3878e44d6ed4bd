"""Ops that make a tensor from a description of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import LectError, Tensor, sizes
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.shape_arithmetic import MOST_ELEMENTS
from lect_onnx.importing.value import OnnxValue, sizes_of


@converter("Constant")
def constant(
    *,
    value: OnnxValue | None = None,
    sparse_value: OnnxValue | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> OnnxValue:
    for given, dtype in [
        (value or sparse_value, None),
        (value_float, np.float32),
        (value_floats, np.float32),
        (value_int, np.int64),
        (value_ints, np.int64),
    ]:
        if given is not None:
            return OnnxValue.of(given, dtype)
    raise LectError("needs a value")


@converter("ConstantOfShape")
def constant_of_shape(shape: OnnxValue, *, value: OnnxValue | None = None) -> Any:
    value = value or OnnxValue.of(np.float32(0))
    fill, extents = value.required_constant("the value").reshape(()), shape.integers()
    if extents is not None and math.prod(extents) <= MOST_ELEMENTS:
        return OnnxValue(np.full(extents, fill), value.element)
    return nn.broadcast_to(lect.constant(fill, value.element), shape=shape.sizes())


@converter("Range")
def range_(start: OnnxValue, limit: OnnxValue, delta: OnnxValue, *, stash_type: int = 1) -> Tensor:
    element = start.element
    steps = delta.integers() if element.kind == "i" else None
    if steps and start.known is not None and limit.known is not None:
        if steps == [0]:
            raise LectError("its step cannot be zero")
        (first,), (last,), (step,) = start.sizes(), limit.sizes(), steps
        span = last - first if step > 0 else first - last
        values = nn.iota(count=sizes.maximum((span + abs(step) - 1) // abs(step), 0))
        values = values if step == 1 else values * step
        return (values if first == 0 else values + first).astype(element)
    wide = element.carrier if element.kind == "f" else np.int64
    begin, end, stride = (x.tensor.reshape(()).astype(wide) for x in (start, limit, delta))
    if element.kind == "f":  # ONNX Runtime and ONNX's shape inference both divide in f64.
        exact = nn.ceil((end - begin).astype(np.float64) / stride.astype(np.float64))
    else:
        exact = -((begin - end) // stride)
    length = OnnxValue.of(nn.maximum(exact.astype(np.int64), 0))
    length.from_constants = all(x.from_constants for x in (start, limit, delta))
    (count,) = length.sizes()
    return (begin + nn.iota(count=count).astype(wide) * stride).astype(element)


@converter("EyeLike")
def eye_like(x: OnnxValue, *, dtype: int | None = None, k: int = 0, node: NodeInfo) -> Tensor:
    rows, columns = x.shape
    diagonal = nn.iota(count=rows)[:, None] + k == nn.iota(count=columns)
    return diagonal.astype(x.element if dtype is None else node.element_type(dtype))


@converter("Trilu")
def trilu(x: Tensor, k: OnnxValue | None, *, upper: int = 1) -> Tensor:
    return nn.trilu(x, k=k.signed_sizes()[0] if k else 0, upper=bool(upper))


@converter("OneHot")
def one_hot(indices: Tensor, depth: OnnxValue, values: Tensor, *, axis: int = -1) -> Tensor:
    (count,) = depth.sizes() if depth.known is not None else sizes_of(depth.tensor.astype(np.int64))
    hot = nn.one_hot(indices.astype(np.int64), depth=count, axis=axis)
    return nn.select(hot, values[1], values[0])
