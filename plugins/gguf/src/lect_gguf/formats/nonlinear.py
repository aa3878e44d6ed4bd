"""Formats whose codes of 4 bits index a table of unevenly spaced levels."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect_gguf.dialect import GgufDialect
from lect_gguf.formats.packing import (
    Array,
    blocks,
    code,
    extreme,
    f32,
    grouped,
    nearest,
    packed,
    ratio,
    steps,
)
from lect_kernel import Scalar

_IQ4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], "f4")

# ggml doubles the levels of E2M1, which makes them integers, and halves the scales.
_E2M1 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], "f4")
_E8M0 = np.ldexp(np.ones(256, "f4"), np.arange(256) - 128)
_EXPONENT, _MANTISSA = np.divmod(np.arange(256) % 128, 8)
_UE4M3 = np.ldexp(_MANTISSA + 8 * (_EXPONENT > 0), np.maximum(_EXPONENT, 1) - 11).astype("f4")
_UE4M3[0x7F] = 0  # ggml reads this NaN as zero.


@GgufDialect.type
class IQ4_NL(nn.BlockType):
    """4.5 bits a weight, with levels that are denser near zero."""

    size = 32
    layout = np.dtype([("d", "<f2"), ("qs", "u1", 16)])

    def decode(self, block: Any, i: Scalar) -> Any:
        return f32(block["d"]) * _IQ4[code(block["qs"], i, 4, 16)]

    def encode(self, values: Array) -> Array:
        d = (extreme(values) / _IQ4[0]).astype(np.float16)
        return blocks(self, values, d=d, qs=packed(nearest(ratio(values, d), _IQ4), 4, 16))


@GgufDialect.type
class IQ4_XS(nn.BlockType):
    """4.25 bits a weight: the levels of IQ4_NL, with a signed scale of 6 bits for each 32."""

    size = 256
    layout = np.dtype([("d", "<f2"), ("sh", "u1", 2), ("sl", "u1", 4), ("qs", "u1", 128)])

    def decode(self, block: Any, i: Scalar) -> Any:
        scale = code(block["sl"], i // 32, 4, 1) | code(block["sh"], i // 32, 2, 1) << 4
        return f32(block["d"]) * (f32(scale) - 32) * _IQ4[code(block["qs"], i, 4, 16)]

    def encode(self, values: Array) -> Array:
        groups = grouped(values, 32)
        wanted = extreme(groups)[..., 0] / _IQ4[0]
        d = (extreme(wanted) / -32).astype(np.float16)
        scales = steps(wanted, d, -32, 31)
        qs = packed(nearest(ratio(groups, (d * scales)[..., None]), _IQ4), 4, 16)
        sh, sl = packed(scales + 32 >> 4, 2, 1), packed(scales + 32, 4, 1)
        return blocks(self, values, d=d, sh=sh, sl=sl, qs=qs)


@GgufDialect.type
class MXFP4(nn.BlockType):
    """4.25 bits a weight: floats of 4 bits, scaled by a power of two."""

    size = 32
    layout = np.dtype([("e", "u1"), ("qs", "u1", 16)])

    def decode(self, block: Any, i: Scalar) -> Any:
        return _E8M0[block["e"]] * _E2M1[code(block["qs"], i, 4, 16)]

    def encode(self, values: Array) -> Array:
        e = np.searchsorted(_E8M0, np.abs(extreme(values)) / 16, side="right")
        return blocks(self, values, e=e, qs=packed(nearest(values / _E8M0[e], _E2M1), 4, 16))


@GgufDialect.type
class NVFP4(nn.BlockType):
    """4.5 bits a weight: floats of 4 bits, with a float of 8 bits as the scale of each 16."""

    size = 64
    layout = np.dtype([("d", "u1", 4), ("qs", "u1", 32)])

    def decode(self, block: Any, i: Scalar) -> Any:
        return _UE4M3[block["d"][i // 16]] * _E2M1[code(block["qs"], i, 4, 8)]

    def encode(self, values: Array) -> Array:
        groups = grouped(values, 16)
        d = nearest(np.abs(extreme(groups)) / 12, _UE4M3[:0x7F])
        return blocks(self, values, d=d, qs=packed(nearest(ratio(groups, _UE4M3[d]), _E2M1), 4, 8))
