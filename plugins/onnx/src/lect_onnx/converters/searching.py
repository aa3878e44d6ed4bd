"""Ops that find elements: the largest, the distinct, those that are not zero."""

from __future__ import annotations

from typing import Any

import lect_nn_ops as nn
from lect import Tensor
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.value import OnnxValue


@converter("ArgMax", "ArgMin")
def arg_extreme(
    x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, node: NodeInfo
) -> Tensor:
    search = nn.argmax if node.op_type == "ArgMax" else nn.argmin
    return search(x, axis=axis, keepdims=bool(keepdims), last=bool(select_last_index))


@converter("TopK")
def top_k(x: Tensor, k: OnnxValue, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    (count,) = k.sizes()
    return nn.top_k(x, k=count, axis=axis, largest=bool(largest))


@converter("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return nn.nonzero(x)


@converter("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    source = x.reshape(x.size) if axis is None else x
    return nn.gather(source, nn.nonzero(condition)[0], axis=axis or 0)


@converter("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> Any:
    return nn.unique(x.reshape(x.size) if axis is None else x, axis=axis or 0, sort=bool(sorted))
