"""The kernel language's scalar functions and casts. None of them traps or gives poison."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from lect_cpu import math
from lect_cpu.codegen.values import VectorBuilder, lanes_of, scalar_type, with_lanes
from lect_cpu.ir_builder import uniform
from lect_cpu.processor import Processor

_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_FLOAT_INTRINSICS = {
    "abs": "fabs",
    "min": "minimum",
    "max": "maximum",
    "fma": "fmuladd",
    "rint": "roundeven",
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign")},
}
_INTEGER_INSTRUCTIONS = {
    **{name: name for name in ("add", "sub", "mul", "xor")},
    **{name: f"{name}_" for name in ("and", "or")},
}


def apply(
    builder: VectorBuilder, processor: Processor, name: str, kind: str, *operands: ir.Value
) -> ir.Value:
    """The function `name` on operands of one type, whose NumPy kind is `kind`."""
    if kind == "f":
        return _on_floats(builder, processor, name, *operands)
    signed = kind == "i"
    if name in _COMPARISONS:
        compare = builder.icmp_signed if signed else builder.icmp_unsigned
        return compare(_COMPARISONS[name], *operands)
    if name in ("neg", "not"):
        ones = uniform(operands[0].type, 0 if name == "neg" else -1)
        return (builder.sub if name == "neg" else builder.xor)(ones, operands[0])
    if name in _INTEGER_INSTRUCTIONS:
        return getattr(builder, _INTEGER_INSTRUCTIONS[name])(*operands)
    if name in ("min", "max"):
        return builder.overloaded(("s" if signed else "u") + name, *operands)
    if name == "abs":
        return builder.overloaded("abs", *operands, ir.IntType(1)(0)) if signed else operands[0]
    if name in ("shl", "shr"):
        return _shift(builder, name, signed, *operands)
    return divide(builder, name, signed, *operands)


def _on_floats(
    builder: VectorBuilder, processor: Processor, name: str, *operands: ir.Value
) -> ir.Value:
    if name in ("add", "sub", "mul"):
        return getattr(builder, f"f{name}")(*operands, flags=["contract"])
    if name in ("div", "neg"):
        return getattr(builder, f"f{name}")(*operands)
    if name in _COMPARISONS:
        compare = builder.fcmp_unordered if name == "ne" else builder.fcmp_ordered
        return compare(_COMPARISONS[name], *operands)
    if name in _FLOAT_INTRINSICS:
        return builder.overloaded(_FLOAT_INTRINSICS[name], *operands)
    return math.emit(builder, processor, name, *operands)


def _bits(value: ir.Value) -> int:
    return getattr(value.type, "element", value.type).width  # type: ignore[no-any-return]


def _shift(builder: VectorBuilder, name: str, signed: bool, x: ir.Value, by: ir.Value) -> ir.Value:
    last = uniform(x.type, _bits(x) - 1)
    limited = builder.overloaded("umin", by, last)
    if name == "shr" and signed:
        return builder.ashr(x, limited)
    shifted = builder.shl(x, limited) if name == "shl" else builder.lshr(x, limited)
    return builder.select(builder.icmp_unsigned(">", by, last), uniform(x.type, 0), shifted)


def divide(builder: VectorBuilder, name: str, signed: bool, a: ir.Value, b: ir.Value) -> ir.Value:
    """`floordiv` and its `mod`, or `truncdiv` and its `fmod`. Division by zero gives zero."""
    zero, one = uniform(a.type, 0), uniform(a.type, 1)
    by_zero = builder.icmp_unsigned("==", b, zero)
    is_quotient = name.endswith("div")
    if not signed:
        result = (builder.udiv if is_quotient else builder.urem)(a, builder.select(by_zero, one, b))
        return builder.select(by_zero, zero, result)
    # The lowest integer over -1 traps, so -1 is taken apart, as a negation that wraps.
    by_minus_one = builder.icmp_signed("==", b, uniform(a.type, -1))
    safe = builder.select(builder.or_(by_zero, by_minus_one), one, b)
    quotient, remainder = builder.sdiv(a, safe), builder.srem(a, safe)
    if name in ("floordiv", "mod"):
        inexact = builder.icmp_signed("!=", remainder, zero)
        too_high = builder.and_(inexact, builder.icmp_signed("<", builder.xor(remainder, b), zero))
        quotient = builder.select(too_high, builder.sub(quotient, one), quotient)
        remainder = builder.select(too_high, builder.add(remainder, b), remainder)
    if not is_quotient:
        return remainder
    return builder.select(
        by_zero, zero, builder.select(by_minus_one, builder.sub(zero, a), quotient)
    )


def cast(
    builder: VectorBuilder, value: ir.Value, source: np.dtype[Any], target: np.dtype[Any]
) -> ir.Value:
    type, zero = with_lanes(scalar_type(target), lanes_of(value)), uniform(value.type, 0)
    if target.kind == "b":
        compare = builder.fcmp_unordered if source.kind == "f" else builder.icmp_unsigned
        return compare("!=", value, zero)
    if source.kind == "f" and target.kind == "f":
        return (builder.fpext if target.itemsize > source.itemsize else builder.fptrunc)(
            value, type
        )
    if source.kind == "f":
        return _saturate(builder, value, target, type)
    if target.kind == "f":
        return (builder.sitofp if source.kind == "i" else builder.uitofp)(value, type)
    if type == value.type:
        return value
    if source.kind != "b" and target.itemsize < source.itemsize:
        return builder.trunc(value, type)
    return (builder.sext if source.kind == "i" else builder.zext)(value, type)


def _saturate(
    builder: VectorBuilder, x: ir.Value, target: np.dtype[Any], type: ir.Type
) -> ir.Value:
    """LLVM's own saturating conversion goes lane by lane on x86; this stays in vectors."""
    limits = np.iinfo(target)
    above = builder.fcmp_ordered(">=", x, uniform(x.type, float(limits.max + 1)))
    below = builder.fcmp_ordered("<=", x, uniform(x.type, float(limits.min)))
    is_outside = builder.or_(builder.or_(above, below), builder.fcmp_unordered("uno", x, x))
    inside = builder.select(is_outside, uniform(x.type, 0.0), x)
    result = (builder.fptosi if target.kind == "i" else builder.fptoui)(inside, type)
    result = builder.select(above, uniform(type, int(limits.max)), result)
    return builder.select(below, uniform(type, int(limits.min)), result)
