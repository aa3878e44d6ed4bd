"""Ops that read and write elements at positions that are data."""

from __future__ import annotations

from typing import Any

import lect_nn_ops as nn
from lect import Tensor
from lect_onnx.converters.axes import normalized
from lect_onnx.importing.operand import Operand
from lect_onnx.importing.registry import converter


@converter("Gather")
def gather(x: Tensor, indices: Operand, *, axis: int = 0) -> Any:
    if indices.ndim == 0 and (known := indices.integers()):
        return x[(slice(None),) * normalized(axis, x.ndim) + (known[0],)]
    return nn.gather(x, indices.tensor, axis=axis)
