"""The kernel language's types, constants, functions and casts as expressions of C."""

from __future__ import annotations

from typing import Any

import numpy as np

_PREDICATES = {"lt": "{} < {}", "le": "{} <= {}", "eq": "{} == {}", "ne": "{} != {}"}
_ON_FLOATS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "min": "minimum({}, {})",
    "max": "maximum({}, {})",
    "log10": "decimal_log({})",
}
_ON_INTEGERS = {
    "add": "wrapping_add({}, {})",
    "sub": "wrapping_sub({}, {})",
    "mul": "wrapping_mul({}, {})",
    "neg": "wrapping_neg({})",
    "abs": "wrapping_abs({})",
    "floordiv": "floor_div({}, {})",
    "mod": "floor_mod({}, {})",
    "truncdiv": "trunc_div({}, {})",
    "fmod": "trunc_mod({}, {})",
    "min": "lesser({}, {})",
    "max": "greater({}, {})",
    "shl": "shift_left({}, {})",
    "shr": "shift_right({}, {})",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "not": "~{}",
}
_ON_BOOLS = _ON_INTEGERS | {"not": "!{}", "abs": "{}"}


def type_name(dtype: np.dtype[Any]) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def literal(value: Any) -> str:
    """A NumPy scalar, in its own type."""
    dtype, name = value.dtype, type_name(value.dtype)
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind != "f":
        return f"{name}({integer(int(value))})"
    if not np.isfinite(value):  # By its bits, to keep a NaN's payload.
        bits = value.view(f"u{dtype.itemsize}")
        return f"bit_cast<{name}>({type_name(bits.dtype)}({int(bits):#x}))"
    digits = str(value[()]) + "f" * (dtype == np.float32)
    return f"({digits})" if np.signbit(value) else digits


def integer(number: int) -> str:
    """C has no decimal literal from 2**63 on, and so none for its negative."""
    return str(number) if abs(number) < 2**63 else f"i64({number % 2**64:#x})"


def apply(name: str, dtype: np.dtype[Any], *operands: str) -> str:
    """The function `name` on operands of `dtype`, none of which needs brackets."""
    table = {"f": _ON_FLOATS, "b": _ON_BOOLS}.get(dtype.kind, _ON_INTEGERS)
    if pattern := _PREDICATES.get(name) or table.get(name):
        return pattern.format(*operands)
    # The rest are in C's library, where CUDA's versions are all within 4 ulp.
    function = ("fabs" if name == "abs" else name) + "f" * (dtype == np.float32)
    return f"{function}({', '.join(operands)})"


def cast(value: str, source: np.dtype[Any], target: np.dtype[Any]) -> str:
    if target.kind == "b":
        return f"{value} != 0"
    if source.kind == "f" and target.kind != "f":
        limits = np.iinfo(target)
        lowest, highest = (literal(target.type(limit)) for limit in (limits.min, limits.max))
        return f"saturate({value}, {lowest}, {highest})"
    return f"{type_name(target)}({value})"
