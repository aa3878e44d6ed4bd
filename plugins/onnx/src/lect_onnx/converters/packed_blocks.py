"""DequantizePacked: weights in the block formats of GGUF files.

A decoder gets the bytes as a matrix with a row for each block, and gives the rows of floats.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

import lect
import lect_nn_ops as nn
from lect import LectError, Tensor
from lect_onnx.errors import UnsupportedError
from lect_onnx.importing.registry import NodeInfo, converter

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_HALF_POWERS = np.ldexp(np.float32(1), np.arange(256) - 128)

# By name: the elements and the bytes of a block, and its decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Tensor], Any]]] = {}


def _format(elements: int, size: int) -> Callable[[Callable[[Tensor], Any]], None]:
    return lambda decoder: _FORMATS.update(
        {f"gguf:{decoder.__name__.lstrip('_')}": (elements, size, decoder)}
    )


def _half(blocks: Tensor, at: int) -> Tensor:
    low, high = (blocks[:, k : k + 1].astype(np.uint16) for k in (at, at + 1))
    return nn.bitcast(low | (high << 8), to=np.float16).astype(np.float32)


def _fields(data: Tensor, bits: int, run: int) -> Tensor:
    """A run of bytes holds as many values in its lowest bits, the next above them, and so on."""
    count, size = data.shape
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = (data.reshape(count, size // run, 1, run) >> shifts) & ((1 << bits) - 1)
    return fields.reshape(count, size * 8 // bits).astype(np.float32)


def _signed(data: Tensor) -> Tensor:
    return data.astype(np.int8).astype(np.float32)


def _looked_up(table: Any, codes: Tensor) -> Tensor:
    return nn.gather(np.asarray(table, np.float32), codes.astype(np.int32))


def _five_bits(data: Tensor) -> Tensor:
    return _fields(data[:, 4:], 4, 16) + 16 * _fields(data[:, :4], 1, 1)


def _by_group(factors: Tensor) -> Any:
    """For each of a block's 256 elements, the factor of its group."""
    return np.repeat(factors, 256 // int(factors.shape[1]), 1)


def _affine_groups(blocks: Tensor, levels: Tensor) -> Any:
    """Eight groups, each with a scale and an offset of 6 bits. The last four are split in two."""
    first, rest = blocks[:, 4:12], _fields(blocks[:, 12:16], 4, 4)
    low, high = (first & 63).astype(np.float32), rest + 16 * (first >> 6).astype(np.float32)
    scales, offsets = (nn.concat(low[:, k : k + 4], high[:, k : k + 4], axis=1) for k in (0, 4))
    return _by_group(_half(blocks, 0) * scales) * levels - _by_group(_half(blocks, 2) * offsets)


@_format(32, 18)
def _q4_0(blocks: Tensor) -> Tensor:
    return _half(blocks, 0) * (_fields(blocks[:, 2:], 4, 16) - 8)


@_format(32, 20)
def _q4_1(blocks: Tensor) -> Tensor:
    return _half(blocks, 0) * _fields(blocks[:, 4:], 4, 16) + _half(blocks, 2)


@_format(32, 22)
def _q5_0(blocks: Tensor) -> Tensor:
    return _half(blocks, 0) * (_five_bits(blocks[:, 2:]) - 16)


@_format(32, 24)
def _q5_1(blocks: Tensor) -> Tensor:
    return _half(blocks, 0) * _five_bits(blocks[:, 4:]) + _half(blocks, 2)


@_format(32, 34)
def _q8_0(blocks: Tensor) -> Tensor:
    return _half(blocks, 0) * _signed(blocks[:, 2:])


@_format(32, 36)
def _q8_1(blocks: Tensor) -> Tensor:
    return _half(blocks, 0) * _signed(blocks[:, 4:])


@_format(32, 18)
def _iq4_nl(blocks: Tensor) -> Tensor:
    return _half(blocks, 0) * _looked_up(_NONLINEAR, _fields(blocks[:, 2:], 4, 16))


@_format(32, 17)
def _mxfp4(blocks: Tensor) -> Tensor:
    levels = _looked_up(_TWICE_FLOAT4, _fields(blocks[:, 1:], 4, 16))
    return _looked_up(_HALF_POWERS, blocks[:, :1]) * levels


@_format(256, 84)
def _q2_k(blocks: Tensor) -> Any:
    factors = _fields(blocks[:, :16], 4, 16)
    scales, offsets = _half(blocks, 80) * factors[:, :16], _half(blocks, 82) * factors[:, 16:]
    return _by_group(scales) * _fields(blocks[:, 16:80], 2, 32) - _by_group(offsets)


@_format(256, 110)
def _q3_k(blocks: Tensor) -> Any:
    scales = _fields(blocks[:, 96:104], 4, 8) + 16 * _fields(blocks[:, 104:108], 2, 4) - 32
    levels = _fields(blocks[:, 32:96], 2, 32) + 4 * _fields(blocks[:, :32], 1, 32) - 4
    return _by_group(_half(blocks, 108) * scales) * levels


@_format(256, 144)
def _q4_k(blocks: Tensor) -> Any:
    return _affine_groups(blocks, _fields(blocks[:, 16:], 4, 32))


@_format(256, 176)
def _q5_k(blocks: Tensor) -> Any:
    levels = _fields(blocks[:, 48:], 4, 32) + 16 * _fields(blocks[:, 16:48], 1, 32)
    return _affine_groups(blocks, levels)


@_format(256, 210)
def _q6_k(blocks: Tensor) -> Any:
    levels = _fields(blocks[:, :128], 4, 64) + 16 * _fields(blocks[:, 128:192], 2, 32) - 32
    return _by_group(_half(blocks, 208) * _signed(blocks[:, 192:208])) * levels


@converter("DequantizePacked")
def dequantize_packed(
    x: Tensor,
    *,
    format: str,
    shape: Sequence[int],
    output_dtype: int = TensorProto.FLOAT,
    node: NodeInfo,
) -> Any:
    if format not in _FORMATS:
        raise UnsupportedError(f"the format {format!r} is not supported")
    elements, size, decoder = _FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise LectError(f"the shape {list(shape)} does not have rows of blocks of {elements}")
    count = math.prod(shape) // elements
    message = f"{count} blocks of {format} are a vector of {count * size} uint8, not {x.type}"
    if x.dtype != np.uint8 or x.ndim != 1:
        raise LectError(message)
    lect.require_equal(x.size, count * size, message)
    return decoder(x.reshape(count, size)).reshape(shape).astype(node.element_type(output_dtype))
