"""DequantizePacked: weights in the block formats of GGUF files, which the gguf plugin defines."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

import lect
import lect_nn_ops as nn
from lect import LectError, Tensor
from lect_onnx.errors import UnsupportedError
from lect_onnx.importing.registry import NodeInfo, converter


@converter("DequantizePacked")
def dequantize_packed(
    x: Tensor,
    *,
    format: str,
    shape: Sequence[int],
    output_dtype: int = TensorProto.FLOAT,
    node: NodeInfo,
) -> Any:
    element = _block_type(format, x.ir_context)
    if not shape or min(shape) < 0 or shape[-1] % element.size:
        raise LectError(f"the shape {list(shape)} does not have rows of blocks of {element.size}")
    count, width = math.prod(shape) // element.size, element.layout.itemsize
    message = f"{count} blocks of {format} are a vector of {count * width} uint8, not {x.type}"
    if x.dtype != np.uint8 or x.ndim != 1:
        raise LectError(message)
    lect.require_equal(x.size, count * width, message)
    rows = x.reshape(*shape[:-1], shape[-1] // element.size * width)
    values = nn.decode_blocks(nn.as_blocks(rows, format=element))
    return values.astype(node.element_type(output_dtype))


def _block_type(format: str, ctx: lect.IrContext) -> nn.BlockType:
    family, _, name = format.partition(":")
    if family == "gguf" and family not in ctx.available_dialects:
        raise UnsupportedError(f"the format {format!r} needs the plugin lect-gguf")
    types: Any = ctx.available_dialects[family].types if family == "gguf" else {}
    if name not in types:
        raise UnsupportedError(f"the format {format!r} is not supported")
    element: nn.BlockType = types[name].get(ctx)
    return element
