"""Arithmetic on each element, with broadcasting.

A formula computes in the type's carrier, and its result is then wrapped to the type's width.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import Commutative, ElementTypeLike, LectError, OpDefinition, Tensor
from lect_integer.dialect import IntegerDialect
from lect_integer.types import common_integer, limits, require_integer


def _binary(
    name: str,
    function: Callable[..., Any],
    doc: str,
    *traits: type[lect.Interface],
    ordered: bool = False,
) -> OpDefinition[[Tensor, Tensor], Tensor]:
    def op(a: Tensor, b: Tensor) -> Tensor:
        common_integer(a, b, ordered=ordered)
        return nn.elementwise(function, a, b)

    op.__name__, op.__doc__ = name, doc
    return IntegerDialect.op(traits=traits)(op)


def _saturating_sum(a: Any, b: Any) -> Any:
    """Brings a to where the sum fits, so that 64 bits need nothing wider."""
    low, high = limits(a.element)
    return np.where(b < 0, np.maximum(a, low - b), np.minimum(a, high - b)) + b


def _saturating_difference(a: Any, b: Any) -> Any:
    low, high = limits(a.element)
    return np.where(b < 0, np.minimum(a, high + b), np.maximum(a, low + b)) - b


def _saturating_product(a: Any, b: Any) -> Any:
    element = a.element
    low, high = limits(element)
    if element.bits <= 32:
        wide = np.dtype(f"{element.kind}{2 * element.dtype.itemsize}")
        return np.clip(a.astype(wide) * b.astype(wide), low, high).astype(element)
    lowest: Any = kernel.scalar(low, element)
    bound = np.where((a < 0) != (b < 0), lowest, high)
    room, left, right = (abs(x).astype(np.uint64) for x in (bound, a, b))
    return np.where((left != 0) & (right > room // left), bound, a * b)


add = _binary("add", np.add, "a + b, wrapped to the width.", Commutative)
subtract = _binary("subtract", np.subtract, "a - b, wrapped to the width.")
multiply = _binary("multiply", np.multiply, "a * b, wrapped to the width.", Commutative)

saturating_add = _binary(
    "saturating_add", _saturating_sum, "The value nearest to a + b.", Commutative, ordered=True
)
saturating_subtract = _binary(
    "saturating_subtract", _saturating_difference, "The value nearest to a - b.", ordered=True
)
saturating_multiply = _binary(
    "saturating_multiply",
    _saturating_product,
    "The value nearest to a * b.",
    Commutative,
    ordered=True,
)

floor_divide = _binary(
    "floor_divide", np.floor_divide, "a / b, rounded down; 0 if b is 0.", ordered=True
)
trunc_divide = _binary(
    "trunc_divide", kernel.truncating_divide, "a / b, rounded to zero; 0 if b is 0.", ordered=True
)
remainder = _binary(
    "remainder", np.remainder, "What `floor_divide` leaves; 0 if b is 0.", ordered=True
)
fmod = _binary("fmod", np.fmod, "What `trunc_divide` leaves; 0 if b is 0.", ordered=True)

left_shift = _binary("left_shift", np.left_shift, "a << b. A negative or too wide shift gives 0.")
right_shift = _binary(
    "right_shift", np.right_shift, "a >> b. A negative or too wide shift gives the sign, if any."
)
bitwise_and = _binary("bitwise_and", np.bitwise_and, "a & b.", Commutative)
bitwise_or = _binary("bitwise_or", np.bitwise_or, "a | b.", Commutative)
bitwise_xor = _binary("bitwise_xor", np.bitwise_xor, "a ^ b.", Commutative)

equal = _binary("equal", np.equal, "a == b.", Commutative)
not_equal = _binary("not_equal", np.not_equal, "a != b.", Commutative)
less = _binary("less", np.less, "a < b.", ordered=True)
less_equal = _binary("less_equal", np.less_equal, "a <= b.", ordered=True)
greater = _binary("greater", np.greater, "a > b.", ordered=True)
greater_equal = _binary("greater_equal", np.greater_equal, "a >= b.", ordered=True)


@IntegerDialect.op
def invert(x: Tensor) -> Tensor:
    """x with each bit flipped."""
    common_integer(x)
    return nn.elementwise(np.invert, x)


@IntegerDialect.op
def cast(x: Tensor, *, to: ElementTypeLike) -> Tensor:
    """x as another type. Integers wrap; floats are cut towards zero and saturate; NaN gives 0."""
    if x.element_type.kind not in "iu" and to.kind not in "iu":
        raise LectError(f"casts to or from integers, not from {x.element_type} to {to}")
    return x.astype(to)


@IntegerDialect.op
def saturating_cast(x: Tensor, *, to: ElementTypeLike) -> Tensor:
    """The values of another integer type that are nearest to the integers x."""
    own = limits(common_integer(x))
    low, high = limits(require_integer(to))
    low, high = max(low, own[0]), min(high, own[1])
    return nn.elementwise(lambda v: np.clip(v.astype(x.dtype), low, high), x, dtype=to)
