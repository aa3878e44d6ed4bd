"""The Softmax family."""

from __future__ import annotations

import math

import lect_nn_ops as nn
from lect import Tensor
from lect_onnx.converters.axes import normalized
from lect_onnx.importing.registry import NodeInfo, converter


def _axes(x: Tensor, axis: int | None, node: NodeInfo) -> range:
    """Before opset 13 these ops spanned all the axes from `axis` on."""
    if node.opset < 13:
        return range(normalized(1 if axis is None else axis, x.ndim), x.ndim)
    only = normalized(-1 if axis is None else axis, x.ndim)
    return range(only, only + 1)


@converter("Softmax")
def softmax(x: Tensor, *, axis: int | None = None, node: NodeInfo) -> Tensor:
    return nn.softmax(x, axes=_axes(x, axis, node))


@converter("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int | None = None, node: NodeInfo) -> Tensor:
    return nn.log_softmax(x, axes=_axes(x, axis, node))


@converter("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, node: NodeInfo) -> Tensor:
    axes = _axes(x, axis, node)
    count = math.prod(x.shape[axes.start : axes.stop])
    rows = x.reshape(*x.shape[: axes.start], count, *x.shape[axes.stop :])
    chosen = nn.one_hot(nn.argmax(rows, axis=axes.start), depth=count, axis=axes.start)
    return chosen.reshape(x.shape).astype(x.element_type)
