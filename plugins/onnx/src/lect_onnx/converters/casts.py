"""Changes of element type."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

import lect
import lect_nn_ops as nn
from lect import Tensor
from lect_onnx.importing.operand import Operand
from lect_onnx.importing.registry import Node, converter


def cast_to(x: Tensor, element: lect.ElementType, saturate: int = 1, round_mode: str = "up") -> Any:
    """ONNX's Cast. With `saturate`, what a float8 cannot hold becomes its largest number."""
    if x.element_type is element:
        return x
    if saturate and element.dtype.name.startswith("float8"):
        largest = float(ml_dtypes.finfo(element.dtype).max)
        wide = x.astype(np.float64 if x.dtype == np.float64 else np.float32)
        x = nn.minimum(nn.maximum(wide, -largest), largest)
    return nn.cast(x, to=element)


@converter("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up", node: Node) -> Any:
    return cast_to(x, node.element_type(to), saturate, round_mode)


@converter("CastLike")
def cast_like(x: Tensor, like: Operand, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return cast_to(x, like.element, saturate, round_mode)
