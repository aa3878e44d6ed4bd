"""Blocks of 256 weights that are each -1, 0 or 1 times a scale."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect_gguf.dialect import GgufDialect
from lect_gguf.formats.packing import Array, blocks, code, extreme, f32, grouped, packed, steps
from lect_kernel import Scalar

_POWERS = np.array([1, 3, 9, 27, 81], np.uint8)


@GgufDialect.type
class TQ1_0(nn.BlockType):
    """1.7 bits a weight. A byte over 256 is a fraction, whose digits in base 3 are the codes.

    The bytes are in runs of 32, 16 and 4, which hold five, five and four digits each.
    """

    size = 256
    layout = np.dtype([("qs", "u1", 52), ("d", "<f2")])

    def decode(self, block: Any, i: Scalar) -> Any:
        byte = np.where(i < 160, i % 32, np.where(i < 240, 32 + i % 16, 48 + i % 4))
        digit = np.where(i < 160, i // 32, np.where(i < 240, i // 16 - 10, i // 4 - 60))
        fraction = block["qs"][byte] * _POWERS[digit]  # It wraps, which drops the digits before.
        return f32(block["d"]) * (f32(fraction.astype(np.uint16) * 3 >> 8) - 1)

    def encode(self, values: Array) -> Array:
        d, codes = _ternary(values)
        runs = map(grouped, np.split(codes, [160, 240], -1), [32, 16, 4])
        numbers = np.concatenate([_POWERS[::-1][: run.shape[-2]] @ run for run in runs], -1)
        return blocks(self, values, qs=-(-256 * numbers.astype(np.int32) // 243), d=d)


@GgufDialect.type
class TQ2_0(nn.BlockType):
    """2.1 bits a weight: codes of 2 bits."""

    size = 256
    layout = np.dtype([("qs", "u1", 64), ("d", "<f2")])

    def decode(self, block: Any, i: Scalar) -> Any:
        return f32(block["d"]) * (f32(code(block["qs"], i, 2, 32)) - 1)

    def encode(self, values: Array) -> Array:
        d, codes = _ternary(values)
        return blocks(self, values, qs=packed(codes, 2, 32), d=d)


def _ternary(values: Array) -> tuple[Array, Array]:
    d = np.abs(extreme(values)).astype(np.float16)
    return d, steps(values, d, -1, 1) + 1
