"""Changes of element type."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

import lect
import lect_nn_ops as nn
from lect import Tensor
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.value import OnnxValue


def widened(x: Tensor) -> Tensor:
    """A narrow float as f32, so that attributes and partial results are not rounded to its type."""
    return x.astype(x.element_type.carrier) if x.element_type.kind == "f" else x


def cast_to(x: Tensor, element: lect.ElementType, saturate: int = 1, round_mode: str = "up") -> Any:
    """ONNX's Cast. With `saturate`, what a float8 cannot hold becomes its largest number."""
    if x.element_type is element:
        return x
    if element.dtype == ml_dtypes.float8_e8m0fnu:
        return nn.bitcast(_exponent_code(x, saturate, round_mode), to=element)
    if saturate and element.dtype.name.startswith("float8"):
        largest = float(ml_dtypes.finfo(element.dtype).max)  # type: ignore[no-untyped-call]
        wide = x.astype(np.float64 if x.dtype == np.float64 else np.float32)
        x = nn.minimum(nn.maximum(wide, -largest), largest)
    if element.bits < 8 and x.element_type.kind == "f":
        x = x.astype(np.int32)  # ONNX keeps the low bits, where a float would saturate.
    return nn.cast(x, to=element)


def _exponent_code(x: Tensor, saturate: int, round_mode: str) -> Tensor:
    """The bits of a float8 that is only an exponent. 255 is NaN, and 0 the least, not zero."""
    wide = abs(x.astype(np.float32))
    bits = nn.bitcast(wide, to=np.int32)
    carry = {"down": 0, "nearest": 1 << 22, "up": (1 << 23) - 1}[round_mode]
    code = nn.select(wide <= 2.0**-127, 0, (bits + carry) >> 23)
    if saturate:
        code = nn.select(nn.isnan(wide), 255, nn.minimum(code, 254))
    else:
        code = nn.select((wide >= 2.0**-127) & (code < 255), code, 255)
    return code.astype(np.uint8)


@converter("BitCast")
def bit_cast(x: Tensor, *, to: int, node: NodeInfo) -> Tensor:
    element = node.element_type(to)
    if "b" not in (x.element_type.kind, element.kind):
        return nn.bitcast(x, to=element)
    # A bool is stored as a byte, though it has one bit.
    byte = x.astype(np.uint8) if x.element_type.kind == "b" else nn.bitcast(x, to=np.uint8)
    return byte.astype(element) if element.kind == "b" else nn.bitcast(byte, to=element)


@converter("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up", node: NodeInfo) -> Any:
    return cast_to(x, node.element_type(to), saturate, round_mode)


@converter("CastLike")
def cast_like(x: Tensor, like: OnnxValue, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return cast_to(x, like.element, saturate, round_mode)
