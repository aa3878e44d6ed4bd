"""K-quants: blocks of 256, in groups whose scales and offsets are themselves quantised."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect_gguf.dialect import GgufDialect
from lect_gguf.formats.packing import Array, blocks, code, extreme, f32, grouped, packed, steps
from lect_kernel import Scalar


@GgufDialect.type
class Q2_K(nn.BlockType):
    """2.6 bits a weight. Each group of 16 has a scale and an offset of 4 bits."""

    size = 256
    layout = np.dtype([("scales", "u1", 16), ("qs", "u1", 64), ("d", "<f2"), ("dmin", "<f2")])

    def decode(self, block: Any, i: Scalar) -> Any:
        both = block["scales"][i // 16]
        scale, offset = f32(block["d"]) * f32(both & 15), f32(block["dmin"]) * f32(both >> 4)
        return scale * f32(code(block["qs"], i, 2, 32)) - offset

    def encode(self, values: Array) -> Array:
        d, dmin, scales, offsets, codes = _affine(values, group=16, top=3, top_scale=15)
        both = scales | offsets << 4
        return blocks(self, values, scales=both, qs=packed(codes, 2, 32), d=d, dmin=dmin)


@GgufDialect.type
class Q3_K(nn.BlockType):
    """3.4 bits a weight. Each group of 16 has a signed scale of 6 bits."""

    size = 256
    layout = np.dtype(
        [("qh", "u1", 32), ("qs", "u1", 64), ("sl", "u1", 8), ("sh", "u1", 4), ("d", "<f2")]
    )

    def decode(self, block: Any, i: Scalar) -> Any:
        scale = code(block["sl"], i // 16, 4, 8) | code(block["sh"], i // 16, 2, 4) << 4
        level = code(block["qs"], i, 2, 32) | code(block["qh"], i, 1, 32) << 2
        return f32(block["d"]) * (f32(scale) - 32) * (f32(level) - 4)

    def encode(self, values: Array) -> Array:
        d, scales, codes = _symmetric(values, zero=4, zero_scale=32)
        qh, qs = packed(codes >> 2, 1, 32), packed(codes, 2, 32)
        sl, sh = packed(scales + 32, 4, 8), packed(scales + 32 >> 4, 2, 4)
        return blocks(self, values, qh=qh, qs=qs, sl=sl, sh=sh, d=d)


@GgufDialect.type
class Q4_K(nn.BlockType):
    """4.5 bits a weight. Each group of 32 has a scale and an offset of 6 bits."""

    size = 256
    layout = np.dtype([("d", "<f2"), ("dmin", "<f2"), ("scales", "u1", (3, 4)), ("qs", "u1", 128)])

    def decode(self, block: Any, i: Scalar) -> Any:
        scale, offset = _scale_and_offset(block, i // 32)
        return scale * f32(code(block["qs"], i, 4, 32)) - offset

    def encode(self, values: Array) -> Array:
        d, dmin, *factors, codes = _affine(values, group=32, top=15, top_scale=63)
        scales = _six_bit_fields(*factors)
        return blocks(self, values, d=d, dmin=dmin, scales=scales, qs=packed(codes, 4, 32))


@GgufDialect.type
class Q5_K(nn.BlockType):
    """5.5 bits a weight: Q4_K with a fifth bit for each code."""

    size = 256
    layout = np.dtype([*Q4_K.layout.descr[:3], ("qh", "u1", 32), ("qs", "u1", 128)])

    def decode(self, block: Any, i: Scalar) -> Any:
        scale, offset = _scale_and_offset(block, i // 32)
        return scale * f32(code(block["qs"], i, 4, 32) | code(block["qh"], i, 1, 32) << 4) - offset

    def encode(self, values: Array) -> Array:
        d, dmin, *factors, codes = _affine(values, group=32, top=31, top_scale=63)
        qh, qs = packed(codes >> 4, 1, 32), packed(codes, 4, 32)
        return blocks(self, values, d=d, dmin=dmin, scales=_six_bit_fields(*factors), qh=qh, qs=qs)


@GgufDialect.type
class Q6_K(nn.BlockType):
    """6.6 bits a weight. Each group of 16 has a signed scale of 8 bits."""

    size = 256
    layout = np.dtype([("ql", "u1", 128), ("qh", "u1", 64), ("scales", "i1", 16), ("d", "<f2")])

    def decode(self, block: Any, i: Scalar) -> Any:
        level = code(block["ql"], i, 4, 64) | code(block["qh"], i, 2, 32) << 4
        return f32(block["d"]) * f32(block["scales"][i // 16]) * (f32(level) - 32)

    def encode(self, values: Array) -> Array:
        d, scales, codes = _symmetric(values, zero=32, zero_scale=128)
        ql, qh = packed(codes, 4, 64), packed(codes >> 4, 2, 32)
        return blocks(self, values, ql=ql, qh=qh, scales=scales, d=d)


def _scale_and_offset(block: Any, group: Scalar) -> tuple[Scalar, Scalar]:
    """Rows 0 and 1 hold the scales and offsets of groups 0 to 3, under the top two bits of those
    of groups 4 to 7. Row 2 holds the other four bits of the latter."""

    def six_bits(row: int) -> Scalar:
        first, rest = block["scales"][row, group % 4], block["scales"][2, group % 4]
        chosen: Any = np.where(group < 4, first & 63, rest >> 4 * row & 15 | first >> 6 << 4)
        return f32(chosen)

    return f32(block["d"]) * six_bits(0), f32(block["dmin"]) * six_bits(1)


def _six_bit_fields(scales: Array, offsets: Array) -> Array:
    rows = [both[..., :4] | both[..., 4:] >> 4 << 6 for both in (scales, offsets)]
    return np.stack([*rows, scales[..., 4:] & 15 | (offsets[..., 4:] & 15) << 4], -2)


def _symmetric(values: Array, zero: int, zero_scale: int) -> tuple[Array, Array, Array]:
    groups = grouped(values, 16)
    wanted = extreme(groups)[..., 0] / -zero
    d = (extreme(wanted) / -zero_scale).astype(np.float16)
    scales = steps(wanted, d, -zero_scale, zero_scale - 1)
    codes = steps(groups, (d * scales)[..., None], -zero, zero - 1) + zero
    return d, scales, codes.reshape(values.shape)


def _affine(values: Array, group: int, top: int, top_scale: int) -> tuple[Array, ...]:
    def quantized(wanted: Array) -> tuple[Array, Array]:
        step = (wanted.max(-1, keepdims=True) / top_scale).astype(np.float16)
        return step, steps(wanted, step, 0, top_scale)

    groups = grouped(values, group)
    dmin, offsets = quantized(-groups.min(-1, initial=0))
    raised = groups + (dmin * offsets)[..., None]
    d, scales = quantized(raised.max(-1, initial=0) / top)
    codes = steps(raised, (d * scales)[..., None], 0, top)
    return d, dmin, scales, offsets, codes.reshape(values.shape)
