"""The public names of `lect_builtin`, which are imported when one of them is first used."""

from lect_builtin.attributes import SymbolRefAttr
from lect_builtin.containers import FunctionType, TensorType, VectorType
from lect_builtin.dialects import BuiltinDialect
from lect_builtin.function_values import call_indirect, function_constant
from lect_builtin.narrow_floats import (
    BFloat16Type,
    Float4E2M1FNType,
    Float6E2M3FNType,
    Float6E3M2FNType,
    Float8E4M3FNType,
    Float8E4M3FNUZType,
    Float8E5M2FNUZType,
    Float8E5M2Type,
    Float8E8M0FNUType,
    Float16Type,
)
from lect_builtin.ops import combine, packed_constant, slice_, split
from lect_builtin.packing import pack, unpack
from lect_builtin.scalars import (
    BoolType,
    Complex64Type,
    Complex128Type,
    Float32Type,
    Float64Type,
    IndexType,
    Int8Type,
    Int16Type,
    Int32Type,
    Int64Type,
    UInt8Type,
    UInt16Type,
    UInt32Type,
    UInt64Type,
)
from lect_builtin.staging import publish, scratch_file

__all__ = [
    "BFloat16Type",
    "BoolType",
    "BuiltinDialect",
    "Complex64Type",
    "Complex128Type",
    "Float4E2M1FNType",
    "Float6E2M3FNType",
    "Float6E3M2FNType",
    "Float8E4M3FNType",
    "Float8E4M3FNUZType",
    "Float8E5M2FNUZType",
    "Float8E5M2Type",
    "Float8E8M0FNUType",
    "Float16Type",
    "Float32Type",
    "Float64Type",
    "FunctionType",
    "IndexType",
    "Int8Type",
    "Int16Type",
    "Int32Type",
    "Int64Type",
    "SymbolRefAttr",
    "TensorType",
    "UInt8Type",
    "UInt16Type",
    "UInt32Type",
    "UInt64Type",
    "VectorType",
    "call_indirect",
    "combine",
    "function_constant",
    "pack",
    "packed_constant",
    "publish",
    "scratch_file",
    "slice_",
    "split",
    "unpack",
]
