"""Widens f16 by the processor's own instruction, which a plain read cannot use: it changes NaNs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect_kernel as kernel
from lect import Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx

_FROM_HALF = {
    4: "llvm.aarch64.neon.vcvthf2fp",
    8: "llvm.x86.vcvtph2ps.256",
    16: "llvm.x86.avx512.mask.vcvtph2ps.512",
}


def from_half(bits: Scalar, machine: kx.Machine) -> Scalar:
    """The f32 for the bits of an f16."""
    lanes = machine.vector_bytes // 4
    if bits.lanes % lanes or ("neon" if lanes < 8 else "f16c") not in machine.features:
        return bits.view(np.float16).astype(np.float32)
    name, rest = _FROM_HALF[lanes], []
    if lanes == 16:  # Under a mask of all lanes, and in the current rounding mode.
        zeros = kx.shuffle([kernel.scalar(0, np.float32)], [0] * lanes)
        rest = [zeros, np.int16(-1), np.int32(4)]
    parts = [
        kx.intrinsic(name, kx.shuffle([bits], range(k, k + lanes)), *rest, dtype="f4", lanes=lanes)
        for k in range(0, bits.lanes, lanes)
    ]
    return kx.shuffle(parts, range(bits.lanes))


def read_widened(x: Tensor, key: Sequence[Any], mask: Scalar | None, machine: kx.Machine) -> Scalar:
    """Elements of x, in the type that kernels compute them in."""
    if x.dtype == np.float16:
        return from_half(kx.memory(x).read_bits(key, mask), machine)
    return kx.memory(x).read(key, mask).astype(x.element_type.carrier)
