"""The instructions that multiply narrow integers and add the products to 32-bit sums."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lect_kernel import Scalar, scalar
from lect_kernel import experimental as kx

SMALL = 64
"""Up to this magnitude, two products with a byte fit 16 bits, where `pmaddubsw` saturates."""

_PMADDWD = {
    16: "llvm.x86.sse2.pmadd.wd",
    32: "llvm.x86.avx2.pmadd.wd",
    64: "llvm.x86.avx512.pmaddw.d.512",
}
_PMADDUBSW = {
    16: "llvm.x86.ssse3.pmadd.ub.sw.128",
    32: "llvm.x86.avx2.pmadd.ub.sw",
    64: "llvm.x86.avx512.pmaddubs.w.512",
}


@dataclass(frozen=True)
class Dot:
    """`add(a, b, sums)` adds to each 32-bit lane the products of the numbers that lie in it.

    All three are one register. `height` is the number of rows that suits a tile: more where a sum
    takes some cycles to come, and fewer where the products need registers of their own.
    """

    left: type[np.integer[Any]]
    right: type[np.integer[Any]]
    add: Callable[[Scalar, Scalar, Scalar], Any]
    height: int

    @property
    def depth(self) -> int:
        """The number of products in a lane."""
        return 4 // np.dtype(self.left).itemsize


def best_dot(is_small: bool) -> Dot:
    """The fastest that is exact. `is_small` promises a right operand within `SMALL` of zero."""
    features, bits = kx.machine().features, 8 * kx.machine().vector_bytes
    if "avx512vnni" in features or ("avxvnni" in features and bits == 256):
        return Dot(np.uint8, np.int8, partial(_fused, f"llvm.x86.avx512.vpdpbusd.{bits}"), 6)
    if "dotprod" in features:
        return Dot(np.int8, np.int8, partial(_fused, "llvm.aarch64.neon.sdot.v4i32.v16i8"), 6)
    if "ssse3" in features and is_small:
        return Dot(np.uint8, np.int8, _pmaddubsw, 4)
    return Dot(np.int16, np.int16, _pmaddwd if "sse2" in features else _portable, 4)


def _fused(name: str, a: Scalar, b: Scalar, sums: Scalar) -> Any:
    return kx.intrinsic(name, sums, a, b, dtype=np.int32, lanes=sums.lanes)


def _pmaddubsw(a: Scalar, b: Scalar, sums: Scalar) -> Any:
    halves = kx.intrinsic(_PMADDUBSW[a.lanes], a, b, dtype=np.int16, lanes=a.lanes // 2)
    return _pmaddwd(halves, kx.shuffle([scalar(1, np.int16)], [0] * halves.lanes), sums)


def _pmaddwd(a: Scalar, b: Scalar, sums: Scalar) -> Any:
    return sums + kx.intrinsic(_PMADDWD[2 * a.lanes], a, b, dtype=np.int32, lanes=sums.lanes)


def _portable(a: Scalar, b: Scalar, sums: Scalar) -> Any:
    products = a.astype(np.int32) * b.astype(np.int32)
    even, odd = (kx.shuffle([products], range(first, a.lanes, 2)) for first in (0, 1))
    return sums + even + odd
