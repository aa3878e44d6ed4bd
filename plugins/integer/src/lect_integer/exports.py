"""The public names of `lect_integer`, which are imported when one of them is first used."""

import lect_integer.rewrites
import lect_integer.static  # noqa: F401
from lect_integer.dialect import IntegerDialect
from lect_integer.ops.arithmetic import (
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    cast,
    equal,
    floor_divide,
    fmod,
    greater,
    greater_equal,
    invert,
    left_shift,
    less,
    less_equal,
    multiply,
    not_equal,
    remainder,
    right_shift,
    saturating_add,
    saturating_cast,
    saturating_multiply,
    saturating_subtract,
    subtract,
    trunc_divide,
)
from lect_integer.ops.products import dequantize_matmul, matmul
from lect_integer.ops.quantization import dequantize, quantize, value_range
from lect_integer.quantize_weights import QuantizeWeights
from lect_integer.storage import pack, unpack
from lect_integer.types import IntegerType, Signedness

__all__ = [
    "IntegerDialect",
    "IntegerType",
    "QuantizeWeights",
    "Signedness",
    "add",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "cast",
    "dequantize",
    "dequantize_matmul",
    "equal",
    "floor_divide",
    "fmod",
    "greater",
    "greater_equal",
    "invert",
    "left_shift",
    "less",
    "less_equal",
    "matmul",
    "multiply",
    "not_equal",
    "pack",
    "quantize",
    "remainder",
    "right_shift",
    "saturating_add",
    "saturating_cast",
    "saturating_multiply",
    "saturating_subtract",
    "subtract",
    "trunc_divide",
    "unpack",
    "value_range",
]
