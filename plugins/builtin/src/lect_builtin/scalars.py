"""The element types that machines have: booleans, integers, floats and complex numbers."""

from __future__ import annotations

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

import lect
from lect_builtin.dialects import BuiltinDialect


class ScalarType(lect.ElementType):
    """An element type that has a dtype of the same width, and one word for its spelling."""

    keyword: ClassVar[str]
    dtype_name: ClassVar[str]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype_name)

    @cached_property
    def bits(self) -> int:
        return self.dtype.itemsize * 8

    def spelling(self) -> str:
        return self.keyword


@BuiltinDialect.type
class BoolType(ScalarType):
    keyword, dtype_name = "i1", "bool"


@BuiltinDialect.type
class Int8Type(ScalarType):
    keyword, dtype_name = "i8", "int8"


@BuiltinDialect.type
class Int16Type(ScalarType):
    keyword, dtype_name = "i16", "int16"


@BuiltinDialect.type
class Int32Type(ScalarType):
    keyword, dtype_name = "i32", "int32"


@BuiltinDialect.type
class Int64Type(ScalarType):
    keyword, dtype_name = "i64", "int64"


@BuiltinDialect.type
class UInt8Type(ScalarType):
    keyword, dtype_name = "ui8", "uint8"


@BuiltinDialect.type
class UInt16Type(ScalarType):
    keyword, dtype_name = "ui16", "uint16"


@BuiltinDialect.type
class UInt32Type(ScalarType):
    keyword, dtype_name = "ui32", "uint32"


@BuiltinDialect.type
class UInt64Type(ScalarType):
    keyword, dtype_name = "ui64", "uint64"


@BuiltinDialect.type
class IndexType(ScalarType):
    keyword, dtype_name = "index", "int64"


@BuiltinDialect.type
class Float32Type(ScalarType):
    keyword, dtype_name = "f32", "float32"


@BuiltinDialect.type
class Float64Type(ScalarType):
    keyword, dtype_name = "f64", "float64"


@BuiltinDialect.type
class Complex64Type(ScalarType):
    keyword, dtype_name = "complex<f32>", "complex64"


@BuiltinDialect.type
class Complex128Type(ScalarType):
    keyword, dtype_name = "complex<f64>", "complex128"


MACHINE_SCALARS = ScalarType.__subclasses__()
