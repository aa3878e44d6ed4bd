"""Vectorised elementary functions, emitted in line as LLVM IR.

Each is within 4 ulp of the true value for every argument, with and without fused multiply-add, and
treats NaN, infinities, denormals and the sign of zero as C does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from lect_cpu.math import exponential, hyperbolic, libm, sigmoids, trigonometric
from lect_cpu.math.lanes import I32, Lanes
from lect_cpu.processor import Processor

__all__ = ["FUNCTIONS", "emit"]

_FOR_BOTH_TYPES: list[Callable[..., Lanes]] = [
    *(exponential.exp, exponential.exp2, exponential.expm1),
    *(exponential.log, exponential.log2, exponential.log10, exponential.log1p),
    *(trigonometric.sin, trigonometric.cos, trigonometric.tan),
    *(trigonometric.asin, trigonometric.acos, trigonometric.atan, trigonometric.atan2),
    *(hyperbolic.sinh, hyperbolic.cosh, sigmoids.tanh),
    *(hyperbolic.asinh, hyperbolic.acosh, hyperbolic.atanh),
]

FUNCTIONS: dict[tuple[str, np.dtype[Any]], Callable[..., Lanes]] = {
    **{(f.__name__, np.dtype(t)): f for f in _FOR_BOTH_TYPES for t in (np.float32, np.float64)},
    ("erf", np.dtype(np.float32)): sigmoids.erf,
    ("pow", np.dtype(np.float32)): exponential.power,
}


def emit(builder: ir.IRBuilder, processor: Processor, name: str, *operands: ir.Value) -> ir.Value:
    """Apply libm's function `name` to floats or doubles, which are scalars or vectors.

    What is not in `FUNCTIONS` is a call of libm for each lane. The builder must be at the end of a
    block, and may be left at the end of a new one.
    """
    if not isinstance(operands[0].type, ir.VectorType):
        empty = ir.VectorType(operands[0].type, 1)(ir.Undefined)
        vectors = [builder.insert_element(empty, operand, I32(0)) for operand in operands]
        return builder.extract_element(emit(builder, processor, name, *vectors), I32(0))
    lanes = [Lanes(builder, processor, operand) for operand in operands]
    function = FUNCTIONS.get((name, lanes[0].format.dtype))
    return (function(*lanes) if function else libm.call(name, *lanes)).value
