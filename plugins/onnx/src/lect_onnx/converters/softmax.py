"""The Softmax family."""

from __future__ import annotations

from typing import Any

import lect_nn_ops as nn
from lect import Tensor
from lect_onnx.converters.axes import normalized
from lect_onnx.importing.registry import converter


@converter("Softmax")
def softmax_of_trailing_axes(x: Tensor, *, axis: int = 1) -> Any:
    return nn.softmax(x, axes=range(normalized(axis, x.ndim), x.ndim))


@converter("Softmax", since=13)
def softmax(x: Tensor, *, axis: int = -1) -> Any:
    return nn.softmax(x, axes=[normalized(axis, x.ndim)])
