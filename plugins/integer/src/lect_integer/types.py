"""Integers of any width."""

from __future__ import annotations

from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

import lect
from lect import ElementType, LectError, Tensor
from lect_integer.dialect import IntegerDialect

WIDEST = (1 << 30) - 1
WIDEST_COMPUTED = 64


class Signedness(IntEnum):
    SIGNLESS = 0
    SIGNED = 1
    UNSIGNED = 2


@IntegerDialect.type
class IntegerType(ElementType):
    """An integer of `width` bits. A signless one is its bits alone, which arrays hold unsigned."""

    mnemonic = "int"

    width: int
    signedness: Signedness = Signedness.SIGNLESS

    def verify(self) -> None:
        if not 1 <= self.width <= WIDEST:
            raise LectError(f"an integer has 1 to {WIDEST} bits, not {self.width}")

    @property
    def bits(self) -> int:
        return self.width

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self.width > WIDEST_COMPUTED:
            raise LectError(
                f"{self} is too wide to compute with: the most is {WIDEST_COMPUTED} bits"
            )
        size = next(size for size in (1, 2, 4, 8) if self.width <= 8 * size)
        return np.dtype(f"{'i' if self.signedness is Signedness.SIGNED else 'u'}{size}")

    @cached_property
    def carrier(self) -> ElementType:
        carrier: lect.ElementType = self.ir_context.foundation.element_type(self.dtype)
        return carrier

    @property
    def is_ordered(self) -> bool:
        return self.signedness is not Signedness.SIGNLESS

    def decode(self, raw: Any) -> Any:
        if self.kind == "u":
            return raw
        spare = 8 * self.dtype.itemsize - self.width
        return (raw << spare).view(self.dtype) >> spare

    def encode(self, value: Any) -> Any:
        """Keeps the low bits, which is to wrap."""
        return value.view(f"u{self.dtype.itemsize}") & ((1 << self.width) - 1)

    def saturate(self, value: Any) -> Any:
        return np.clip(value, *limits(self))

    def check_values(self, array: np.ndarray[Any, Any]) -> None:
        low, high = limits(self)
        for value in (int(array.min(initial=0)), int(array.max(initial=0))):
            if not low <= value <= high:
                raise LectError(f"{value} is out of range for {self}, which holds {low} to {high}")


def limits(element: ElementType) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    low = -(1 << (element.bits - 1)) if element.kind == "i" else 0
    return low, low + (1 << element.bits) - 1


def require_integer(element: ElementType, *, ordered: bool = False) -> ElementType:
    if element.kind not in "iu":
        raise LectError(f"takes integers, not {element}")
    if ordered and not element.is_ordered:
        raise LectError(f"depends on the sign, and {element} has none; cast it first")
    return element


def common_integer(*operands: Tensor | None, ordered: bool = False) -> lect.ElementType:
    """The integer type that all the operands must have."""
    first, *others = dict.fromkeys(x.element_type for x in operands if x is not None)
    if others:
        raise LectError(f"needs one element type, but got {first} and {others[0]}; cast them first")
    return require_integer(first, ordered=ordered)
