"""Blocks of 32 evenly spaced levels, with a scale and perhaps an offset."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect_gguf.dialect import GgufDialect
from lect_gguf.formats.packing import Array, blocks, code, extreme, f32, packed, steps
from lect_kernel import Scalar


@GgufDialect.type
class Q4_0(nn.BlockType):
    """4.5 bits a weight: 16 levels about zero."""

    size = 32
    layout = np.dtype([("d", "<f2"), ("qs", "u1", 16)])

    def decode(self, block: Any, i: Scalar) -> Any:
        return f32(block["d"]) * (f32(code(block["qs"], i, 4, 16)) - 8)

    def encode(self, values: Array) -> Array:
        d, codes = _symmetric(values, 8)
        return blocks(self, values, d=d, qs=packed(codes, 4, 16))


@GgufDialect.type
class Q4_1(nn.BlockType):
    """5 bits a weight: 16 levels from the least value up."""

    size = 32
    layout = np.dtype([("d", "<f2"), ("m", "<f2"), ("qs", "u1", 16)])

    def decode(self, block: Any, i: Scalar) -> Any:
        return f32(block["d"]) * f32(code(block["qs"], i, 4, 16)) + f32(block["m"])

    def encode(self, values: Array) -> Array:
        d, m, codes = _affine(values, 15)
        return blocks(self, values, d=d, m=m, qs=packed(codes, 4, 16))


@GgufDialect.type
class Q5_0(nn.BlockType):
    """5.5 bits a weight: 32 levels about zero."""

    size = 32
    layout = np.dtype([("d", "<f2"), ("qh", "u1", 4), ("qs", "u1", 16)])

    def decode(self, block: Any, i: Scalar) -> Any:
        return f32(block["d"]) * (f32(_five_bits(block, i)) - 16)

    def encode(self, values: Array) -> Array:
        d, codes = _symmetric(values, 16)
        return blocks(self, values, d=d, qh=packed(codes >> 4, 1, 1), qs=packed(codes, 4, 16))


@GgufDialect.type
class Q5_1(nn.BlockType):
    """6 bits a weight: 32 levels from the least value up."""

    size = 32
    layout = np.dtype([("d", "<f2"), ("m", "<f2"), ("qh", "u1", 4), ("qs", "u1", 16)])

    def decode(self, block: Any, i: Scalar) -> Any:
        return f32(block["d"]) * f32(_five_bits(block, i)) + f32(block["m"])

    def encode(self, values: Array) -> Array:
        d, m, codes = _affine(values, 31)
        return blocks(self, values, d=d, m=m, qh=packed(codes >> 4, 1, 1), qs=packed(codes, 4, 16))


@GgufDialect.type
class Q8_0(nn.BlockType):
    """8.5 bits a weight: signed bytes."""

    size = 32
    layout = np.dtype([("d", "<f2"), ("qs", "i1", 32)])

    def decode(self, block: Any, i: Scalar) -> Any:
        return f32(block["d"]) * f32(block["qs"][i])

    def encode(self, values: Array) -> Array:
        d = (np.abs(extreme(values)) / 127).astype(np.float16)
        return blocks(self, values, d=d, qs=steps(values, d, -127, 127))


@GgufDialect.type
class Q8_1(nn.BlockType):
    """Q8_0 with the sum of its values, which ggml keeps for activations."""

    size = 32
    layout = np.dtype([("d", "<f2"), ("s", "<f2"), ("qs", "i1", 32)])

    def decode(self, block: Any, i: Scalar) -> Any:
        return f32(block["d"]) * f32(block["qs"][i])


def _five_bits(block: Any, i: Scalar) -> Scalar:
    return code(block["qs"], i, 4, 16) | code(block["qh"], i, 1, 1) << 4


def _symmetric(values: Array, zero: int) -> tuple[Array, Array]:
    """There is one more level below zero than above it, so the extreme value takes that one."""
    d = (extreme(values) / -zero).astype(np.float16)
    return d, steps(values, d, -zero, zero - 1) + zero


def _affine(values: Array, top: int) -> tuple[Array, Array, Array]:
    m = values.min(-1, keepdims=True).astype(np.float16)
    d = ((values.max(-1, keepdims=True) - m) / top).astype(np.float16)
    return d, m, steps(values - m, d, 0, top)
