"""AVX-512's instructions for exponents and small tables, on any number of lanes.

Short vectors are padded to a register, so that a result never depends on how a loop was vectorised.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir

from lect_cpu.math.lanes import FLOATS, I32, Lanes

_REGISTER_BITS = 512
_CURRENT_ROUNDING = 4
# The immediate of vgetmant: the interval [0.75, 1.5), no sign, and NaN for a negative operand.
_NEAR_ONE_OR_NAN = 0b1111


def serves(x: Lanes) -> bool:
    return x.processor.vector_bytes * 8 == _REGISTER_BITS


def has_tables(x: Lanes) -> bool:
    """Whether `look_up` serves this type: 32 entries must fit in two registers."""
    return serves(x) and x.width == 32


def scale(x: Lanes, exponent: Lanes) -> Lanes:
    """`x * 2**floor(exponent)`. An exponent of +inf gives +inf even if `x` is NaN."""
    return _by_register(lambda a, b: _unmasked("scalef", a, b.value), x, exponent)


def exponent(x: Lanes) -> Lanes:
    """`floor(log2(abs(x)))`, also for denormals, zero, infinities and NaN."""
    return _by_register(lambda a: _unmasked("getexp", a), x)


def mantissa(x: Lanes) -> Lanes:
    """`x` scaled by a power of two into [0.75, 1.5); 1 for zero and +inf; NaN if negative."""
    return _by_register(lambda a: _unmasked("getmant", a, I32(_NEAR_ONE_OR_NAN)), x)


def look_up(table: Sequence[float], index: Lanes) -> Lanes:
    """The entries of a table of 32 floats that the low five bits of `index` name."""
    register = ir.VectorType(FLOATS[32], 16)
    low, high = register(list(table[:16])), register(list(table[16:]))
    name = "llvm.x86.avx512.vpermi2var.ps.512"
    return _by_register(lambda part: part.call(name, register, low, part.value, high), index)


def _unmasked(instruction: str, x: Lanes, *others: ir.Value) -> Lanes:
    name = f"llvm.x86.avx512.mask.{instruction}.{'ps' if x.width == 32 else 'pd'}.512"
    all_lanes = ir.IntType(len(x))(-1)
    return x.call(name, x.value.type, x.value, *others, x.value, all_lanes, I32(_CURRENT_ROUNDING))


def _by_register(apply: Callable[..., Lanes], *operands: Lanes) -> Lanes:
    count, per_register = len(operands[0]), _REGISTER_BITS // operands[0].width
    if count == per_register:
        return apply(*operands)
    if count < per_register:
        padded = [min(lane, count - 1) for lane in range(per_register)]
        return apply(*(x.shuffled(padded) for x in operands)).shuffled(range(count))
    half = -(-count // (2 * per_register)) * per_register
    upper_lanes = [min(lane, count - 1) for lane in range(half, 2 * half)]
    lower, upper = (
        _by_register(apply, *(x.shuffled(lanes) for x in operands))
        for lanes in (list(range(half)), upper_lanes)
    )
    return lower.shuffled(range(count), upper)
