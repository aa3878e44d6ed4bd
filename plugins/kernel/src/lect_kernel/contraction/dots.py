"""The instructions that multiply two operands and add the products to an accumulator."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lect_kernel as kernel
from lect import Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction.indexing import ceil_div

MAX_SMALL_RHS = 64
"""Up to this magnitude, two products with a byte fit 16 bits, where `pmaddubsw` saturates."""

_SDOT = "llvm.aarch64.neon.sdot.v4i32.v16i8"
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
    """One step of a contraction: `add(lhs, rhs, sums)` gives the new sums.

    Operands are *words*, each as wide as a lane of the accumulator and holding `depth` values that
    are neighbours along the summed axis. `encode(value, dtype)` converts a value to `lhs` or `rhs`.
    The limits on a tile are lower where the products need registers of their own. Sums that are
    kept in another form get their final one from `finish`.
    """

    lhs: np.dtype[Any]
    rhs: np.dtype[Any]
    accumulator: np.dtype[Any]
    add: Callable[[Scalar, Scalar, Scalar], Any]
    encode: Callable[[Scalar, Any], Scalar] = Scalar.astype
    max_rows: int = 8  # Each row takes a general register for its address.
    max_unroll: int = 4
    finish: Callable[[Scalar], Scalar] | None = None

    @classmethod
    def fma(cls, dtype: Any) -> Dot:
        """A fused multiply-add in a float type."""
        dtype = np.dtype(dtype)
        return cls(dtype, dtype, dtype, kernel.fma)

    @classmethod
    def for_floats(cls, machine: kx.Machine, dtype: Any) -> Dot:
        """The fastest that the machine has and its precision allows."""
        if machine.precision == "bf16" and "avx512bf16" in machine.features and dtype == np.float32:
            bits, add = np.dtype(np.uint16), _by_register(_dpbf16ps, machine)
            return cls(bits, bits, np.dtype(dtype), add, _bf16_bits)
        return cls.fma(dtype)

    @classmethod
    def for_bytes(
        cls, machine: kx.Machine, is_rhs_small: bool = False, is_rhs_wide: bool = False
    ) -> Dot:
        """The fastest exact one for 8-bit integers.

        A small RHS is within `MAX_SMALL_RHS` of 0, and a wide one needs a ninth bit.
        """
        features, dot = machine.features, functools.partial(cls._on_integers, machine)
        if not is_rhs_wide and (vnni := _vpdpbusd(machine)):
            return dot(np.uint8, np.int8, vnni)
        if not is_rhs_wide and "dotprod" in features:
            return dot(np.int8, np.int8, _fused(_SDOT))
        if "ssse3" in features and is_rhs_small:
            return dot(np.uint8, np.int8, _pmaddubsw, max_rows=4, max_unroll=2)
        widening = _pmaddwd if "sse2" in features else _portable
        return dot(np.int16, np.int16, widening, max_rows=4, max_unroll=2)

    @classmethod
    def for_levels(cls, machine: kx.Machine, top: int, depth: int) -> Dot | None:
        """For sums of `depth` products of an LHS from -127 to 127 and an RHS from 0 to `top`.

        Where `rhs` is signed, the caller must bring the RHS into its range.
        """
        dot = functools.partial(cls._on_integers, machine, np.int8)
        if vnni := _vpdpbusd(machine):
            return dot(np.uint8, lambda a, b, sums: vnni(b, a, sums))
        if "dotprod" in machine.features:
            return dot(np.int8, _fused(_SDOT))
        if "avx2" not in machine.features:
            return None
        if top * 127 * depth // 2 < 1 << 15:  # The whole sum fits the two halves of a lane.
            return dot(np.uint8, _add_in_halves, finish=functools.partial(_add_halves, machine))
        if top <= 128:
            return dot(np.uint8, lambda a, b, sums: _pmaddubsw(b, a, sums))
        return dot(np.int8, lambda a, b, sums: _pmaddubsw(abs(b), _times_sign(a, b), sums))

    @classmethod
    def _on_integers(
        cls, machine: kx.Machine, lhs: Any, rhs: Any, instruction: Callable[..., Any], **rest: Any
    ) -> Dot:
        def add(a: Scalar, b: Scalar, sums: Scalar) -> Any:
            return instruction(a.view(lhs), b.view(rhs), sums)

        dtypes = np.dtype(lhs), np.dtype(rhs), np.dtype(np.int32)
        return cls(*dtypes, _by_register(add, machine), **rest)

    @property
    def depth(self) -> int:
        """The number of products that a step adds to each lane."""
        return self.accumulator.itemsize // self.lhs.itemsize

    @property
    def word(self) -> np.dtype[Any]:
        return self.rhs if self.depth == 1 else np.dtype(f"uint{8 * self.accumulator.itemsize}")

    def lhs_operand(self, x: Tensor) -> Tensor:
        """The LHS as `lhs_word` reads it: encoded, and padded to whole words on its last axis."""
        if x.shape[-1] % self.depth == 0 and self.encode is Scalar.astype:
            return x.astype(self.lhs)
        shape = [*x.shape[:-1], ceil_div(x.shape[-1], self.depth) * self.depth]
        return kernel.compute(shape, lambda *i: self.encode(kernel.padded(x)[i], self.lhs))

    def lhs_word(self, lhs: Tensor, row: Sequence[Any], step: Any) -> Scalar:
        """What a step takes from a row of an `lhs_operand`."""
        return kx.memory(lhs)[*row, step * self.depth + kx.lanes(self.depth)].view(self.word)

    def rhs_word(self, values: Sequence[Scalar]) -> Scalar:
        """The word of `depth` values from one column of the RHS, or vectors of such."""
        encoded, bits = [self.encode(value, self.rhs) for value in values], 8 * self.rhs.itemsize
        if self.depth == 1:
            return encoded[0]
        fields = [
            v.view(f"uint{bits}").astype(self.word) << k * bits for k, v in enumerate(encoded)
        ]
        return functools.reduce(operator.or_, fields)


def _by_register(add: Callable[..., Any], machine: kx.Machine) -> Callable[..., Any]:
    """An intrinsic takes single registers, where a row of a tile has several."""
    lanes = machine.vector_bytes // 4

    def add_row(lhs: Scalar, rhs: Scalar, sums: Scalar) -> Scalar:
        broadcast = kx.shuffle([lhs], [0] * lanes)
        registers = [range(start, start + lanes) for start in range(0, sums.lanes, lanes)]
        parts = [add(broadcast, kx.shuffle([rhs], r), kx.shuffle([sums], r)) for r in registers]
        return kx.shuffle(parts, range(sums.lanes))

    return add_row


def _bf16_bits(value: Scalar, dtype: Any) -> Any:
    bf16 = value.element.ir_context.foundation.element_type("bfloat16")
    return bf16.encode(value.astype(np.float32))


def _dpbf16ps(a: Scalar, b: Scalar, sums: Scalar) -> Any:
    return kx.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", sums, b, a, dtype=np.float32, lanes=16)


def _fused(name: str) -> Callable[..., Any]:
    return lambda a, b, sums: kx.intrinsic(name, sums, a, b, dtype=np.int32, lanes=sums.lanes)


def _vpdpbusd(machine: kx.Machine) -> Callable[..., Any] | None:
    features, bits = machine.features, 8 * machine.vector_bytes
    has_it = "avx512vnni" in features or ("avxvnni" in features and bits == 256)
    return _fused(f"llvm.x86.avx512.vpdpbusd.{bits}") if has_it else None


def _pmaddubsw(a: Scalar, b: Scalar, sums: Scalar) -> Any:
    return _add_pairs(_pair_products(a, b), sums)


def _pair_products(unsigned: Scalar, signed: Scalar) -> Any:
    name = _PMADDUBSW[signed.lanes]
    return kx.intrinsic(name, unsigned, signed, dtype=np.int16, lanes=signed.lanes // 2)


def _add_pairs(halves: Scalar, sums: Scalar) -> Any:
    return _pmaddwd(halves, kx.shuffle([kernel.scalar(1, np.int16)], [0] * halves.lanes), sums)


def _add_in_halves(a: Scalar, b: Scalar, sums: Scalar) -> Any:
    return (sums.view(np.int16) + _pair_products(b, a)).view(np.int32)


def _add_halves(machine: kx.Machine, sums: Scalar) -> Scalar:
    add = _by_register(lambda _, halves, zeros: _add_pairs(halves.view(np.int16), zeros), machine)
    result: Scalar = add(sums, sums, sums & 0)
    return result


def _times_sign(a: Scalar, b: Scalar) -> Any:
    if a.lanes == 32:
        return kx.intrinsic("llvm.x86.avx2.psign.b", a, b, dtype=np.int8, lanes=32)
    return kx.where(b < 0, -a, a)


def _pmaddwd(a: Scalar, b: Scalar, sums: Scalar) -> Any:
    return sums + kx.intrinsic(_PMADDWD[2 * a.lanes], a, b, dtype=np.int32, lanes=sums.lanes)


def _portable(a: Scalar, b: Scalar, sums: Scalar) -> Any:
    products = a.astype(np.int32) * b.astype(np.int32)
    even, odd = (kx.shuffle([products], range(first, a.lanes, 2)) for first in (0, 1))
    return sums + even + odd
