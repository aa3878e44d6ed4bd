"""Floats narrower than f32. Kernels compute on them in f32, through `decode` and `encode`."""

from __future__ import annotations

from functools import cached_property
from typing import Any, ClassVar, Literal

import ml_dtypes
import numpy as np

import lect
from lect_builtin.dialects import BuiltinDialect
from lect_builtin.scalars import Float32Type, ScalarType

_F32_INFINITY = 0x7F800000
_F32_NAN = 0x7FC00000
_F32_HALF_NORMAL = 0x00400000  # 2 ** -127


class NarrowFloatType(ScalarType):
    """A binary float, described by its fields. Encoding rounds to nearest, with ties to even.

    `special` says where NaN is: "ieee" has it and the infinities in the top exponent, "fn" has it
    in the all-ones pattern alone, and "fnuz" in place of -0.0. What overflows becomes infinity, or
    NaN where there is none. With "none" there is neither: it saturates, and NaN becomes a zero.

    A float of 4 or 6 bits takes a whole byte, as in NumPy's arrays and MLIR's constants.
    """

    mantissa: ClassVar[int]
    bias: ClassVar[int]
    special: ClassVar[Literal["ieee", "fn", "fnuz", "none"]] = "ieee"

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(getattr(ml_dtypes, self.dtype_name, self.dtype_name))

    @property
    def carrier(self) -> lect.ElementType:
        return Float32Type.get(self.ir_context)

    @cached_property
    def _width(self) -> int:
        return ml_dtypes.finfo(self.dtype).bits  # type: ignore[no-untyped-call,unused-ignore]

    def decode(self, raw: Any) -> Any:
        raw = raw.astype(np.uint32)
        sign, shift = 1 << (self._width - 1), 23 - self.mantissa
        magnitude = raw & (sign - 1)
        subnormal = magnitude.astype(np.float32) * 2.0 ** (1 - self.bias - self.mantissa)
        normal = (magnitude << shift) + ((127 - self.bias) << 23)
        bits = np.where(magnitude < (1 << self.mantissa), subnormal.view(np.uint32), normal)
        if self.special == "ieee":
            top = sign - (1 << self.mantissa)
            bits = np.where(magnitude >= top, (magnitude << shift) | _F32_INFINITY, bits)
        elif self.special != "none":
            is_nan = magnitude == sign - 1 if self.special == "fn" else raw == sign
            bits = np.where(is_nan, np.uint32(_F32_NAN), bits)
        return (bits | ((raw & sign) << (32 - self._width))).view(np.float32)

    def encode(self, value: Any) -> Any:
        bits = value.view(np.uint32)
        sign, shift = 1 << (self._width - 1), 23 - self.mantissa
        magnitude = bits & 0x7FFFFFFF
        # Adding a power of two whose last bit is worth the smallest subnormal rounds to it.
        pivot = (127 - self.bias + shift + 1) << 23
        subnormal = (abs(value) + np.uint32(pivot).view(np.float32)).view(np.uint32) - pivot
        normal = _shift_to_even(magnitude - ((127 - self.bias) << 23), shift)
        result = np.where(magnitude < ((128 - self.bias) << 23), subnormal, normal)
        signs = (bits >> (32 - self._width)) & sign
        if self.special == "ieee":
            top = sign - (1 << self.mantissa)
            nan = top | self._payload(magnitude)
            result = np.where(magnitude > _F32_INFINITY, nan, np.minimum(result, top)) | signs
        elif self.special == "fn":
            result = np.minimum(result, sign - 1) | signs
        elif self.special == "none":
            finite = np.minimum(result, sign - 1) | signs
            result = np.where(magnitude > _F32_INFINITY, signs ^ sign, finite)
        else:
            result = np.where(result == 0, result, np.where(result < sign, result | signs, sign))
        return result.astype(f"uint{self.bits}")

    def _payload(self, bits: Any) -> Any:
        """The mantissa for a NaN: its own leading bits, so that moving it loses nothing."""
        payload = (bits >> (23 - self.mantissa)) & ((1 << self.mantissa) - 1)
        return np.where(payload == 0, np.uint32(1 << (self.mantissa - 1)), payload)


def _shift_to_even(bits: Any, shift: int) -> Any:
    return (bits + ((1 << (shift - 1)) - 1) + ((bits >> shift) & 1)) >> shift


@BuiltinDialect.type
class BFloat16Type(NarrowFloatType):
    """The upper half of an f32, which makes both conversions short."""

    keyword, dtype_name, mantissa, bias = "bf16", "bfloat16", 7, 127

    def decode(self, raw: Any) -> Any:
        return (raw.astype(np.uint32) << 16).view(np.float32)

    def encode(self, value: Any) -> Any:
        bits = value.view(np.uint32)
        nan = ((bits >> 16) & 0xFF80) | self._payload(bits)
        return np.where(value != value, nan, _shift_to_even(bits, 16)).astype(np.uint16)


@BuiltinDialect.type
class Float16Type(NarrowFloatType):
    keyword, dtype_name, mantissa, bias = "f16", "float16", 10, 15


@BuiltinDialect.type
class Float8E4M3FNType(NarrowFloatType):
    keyword, dtype_name, mantissa, bias, special = "f8E4M3FN", "float8_e4m3fn", 3, 7, "fn"


@BuiltinDialect.type
class Float8E4M3FNUZType(NarrowFloatType):
    keyword, dtype_name, mantissa, bias, special = "f8E4M3FNUZ", "float8_e4m3fnuz", 3, 8, "fnuz"


@BuiltinDialect.type
class Float8E5M2Type(NarrowFloatType):
    keyword, dtype_name, mantissa, bias = "f8E5M2", "float8_e5m2", 2, 15


@BuiltinDialect.type
class Float8E5M2FNUZType(NarrowFloatType):
    keyword, dtype_name, mantissa, bias, special = "f8E5M2FNUZ", "float8_e5m2fnuz", 2, 16, "fnuz"


@BuiltinDialect.type
class Float8E8M0FNUType(NarrowFloatType):
    """A power of two: an exponent alone, with no sign and no zero. All ones is NaN."""

    keyword, dtype_name, mantissa, bias, special = "f8E8M0FNU", "float8_e8m0fnu", 0, 127, "fn"

    def decode(self, raw: Any) -> Any:
        raw = raw.astype(np.uint32)
        bits = np.where(raw == 0, np.uint32(_F32_HALF_NORMAL), raw << 23)
        return np.where(raw == 255, np.uint32(_F32_NAN), bits).view(np.float32)

    def encode(self, value: Any) -> Any:
        """Ties go up. What is not positive and finite becomes NaN."""
        bits = value.view(np.uint32)
        nearest = np.where(bits <= _F32_HALF_NORMAL, np.uint32(0), (bits + (1 << 22)) >> 23)
        is_nan = (bits == 0) | (bits >= _F32_INFINITY)
        return np.where(is_nan, np.uint32(255), nearest).astype(np.uint8)


@BuiltinDialect.type
class Float6E2M3FNType(NarrowFloatType):
    keyword, dtype_name, mantissa, bias, special = "f6E2M3FN", "float6_e2m3fn", 3, 1, "none"


@BuiltinDialect.type
class Float6E3M2FNType(NarrowFloatType):
    keyword, dtype_name, mantissa, bias, special = "f6E3M2FN", "float6_e3m2fn", 2, 3, "none"


@BuiltinDialect.type
class Float4E2M1FNType(NarrowFloatType):
    keyword, dtype_name, mantissa, bias, special = "f4E2M1FN", "float4_e2m1fn", 1, 1, "none"


NARROW_FLOATS = NarrowFloatType.__subclasses__()
