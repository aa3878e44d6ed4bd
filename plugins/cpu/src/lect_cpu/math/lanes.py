"""A vector of numbers in LLVM IR that answers Python's operators.

No instruction here carries a fast-math flag, so each rounds exactly as it is written. The range
reductions and the error bounds of the functions built on it depend on that.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from lect_cpu.ir_builder import uniform
from lect_cpu.processor import Processor

Operand: TypeAlias = "Lanes | float"

I32 = ir.IntType(32)
FLOATS = {32: ir.FloatType(), 64: ir.DoubleType()}


def _arithmetic(
    on_floats: str | None, on_integers: str, *, reflected: bool = False
) -> Callable[[Lanes, Operand], Lanes]:
    def emit(self: Lanes, other: Operand) -> Lanes:
        operands = self.value, self.like(other).value
        instruction = getattr(
            self.builder, on_floats if on_floats and self.is_float else on_integers
        )
        return self.holding(instruction(*(reversed(operands) if reflected else operands)))

    return emit


def _comparison(predicate: str) -> Callable[[Lanes, Operand], Lanes]:
    def emit(self: Lanes, other: Operand) -> Lanes:
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self.holding(compare(predicate, self.value, self.like(other).value))

    return emit


@dataclass(frozen=True, eq=False)
class Lanes:
    """Floats, integers or truth values. Every comparison with a NaN is false."""

    builder: ir.IRBuilder
    processor: Processor
    value: ir.Value

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", reflected=True)
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", "sdiv")
    __rtruediv__ = _arithmetic("fdiv", "sdiv", reflected=True)
    __and__ = _arithmetic(None, "and_")
    __or__ = _arithmetic(None, "or_")
    __xor__ = _arithmetic(None, "xor")
    __lshift__ = _arithmetic(None, "shl")
    __rshift__ = _arithmetic(None, "lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __neg__(self) -> Lanes:
        return self.holding(self.builder.fneg(self.value))

    def __invert__(self) -> Lanes:
        return self ^ 1

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def __len__(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return not isinstance(self.value.type.element, ir.IntType)

    @property
    def width(self) -> int:
        """The bits in one lane."""
        element = self.value.type.element
        if self.is_float:
            return 32 if element == FLOATS[32] else 64
        return int(element.width)

    @property
    def format(self) -> np.finfo[Any]:
        return np.finfo(f"float{self.width}")

    def holding(self, value: ir.Value) -> Lanes:
        return Lanes(self.builder, self.processor, value)

    def like(self, operand: Operand) -> Lanes:
        """`operand` as lanes of this type; a number is repeated in each."""
        if isinstance(operand, Lanes):
            return operand
        number = float(operand) if self.is_float else int(operand)
        return self.holding(uniform(self.value.type, number))

    def bits(self) -> Lanes:
        return self._cast(self.builder.bitcast, ir.IntType(self.width))

    def as_float(self) -> Lanes:
        """The floats that have these bits."""
        return self._cast(self.builder.bitcast, FLOATS[self.width])

    def widened(self) -> Lanes:
        return self._cast(self.builder.fpext, FLOATS[64])

    def narrowed(self) -> Lanes:
        return self._cast(self.builder.fptrunc, FLOATS[32])

    def _cast(self, instruction: Callable[..., ir.Value], element: ir.Type) -> Lanes:
        return self.holding(instruction(self.value, ir.VectorType(element, len(self))))

    def shuffled(self, indices: Sequence[int], second: Lanes | None = None) -> Lanes:
        """The lanes at `indices`, which count on into `second`."""
        mask = ir.VectorType(I32, len(indices))(list(indices))
        other = self if second is None else second
        return self.holding(self.builder.shuffle_vector(self.value, other.value, mask))

    def intrinsic(self, name: str, *others: Operand) -> Lanes:
        """Apply one of LLVM's elementwise intrinsics on floats."""
        values = [self.like(operand).value for operand in (self, *others)]
        return self.call(f"llvm.{name}.v{len(self)}f{self.width}", self.value.type, *values)

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> Lanes:
        module = self.builder.module
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result, [a.type for a in arguments]), name)
        return self.holding(self.builder.call(module.globals[name], arguments))


def where(condition: Lanes, if_true: Operand, if_false: Lanes) -> Lanes:
    chosen = condition.builder.select(condition.value, if_false.like(if_true).value, if_false.value)
    return condition.holding(chosen)
