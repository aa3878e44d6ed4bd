"""llvmlite's IR builder and constants, in forms that are quick to make and to print."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
POINTER = ir.PointerType()


class Spelled(ir.Value):  # type: ignore[misc]
    """A constant or an instruction whose text is made once."""

    def __init__(self, type: ir.Type, reference: str, text: str = "") -> None:
        self.type, self._reference, self._text = type, reference, text

    def get_reference(self) -> str:
        return self._reference

    def __str__(self) -> str:
        return self._text or _typed(self)


@functools.cache
def vector_type(element: ir.Type, lanes: int) -> ir.VectorType:
    return ir.VectorType(element, lanes)


def uniform(type: ir.Type, number: Any) -> ir.Value:
    """A constant with `number` in every lane."""
    if isinstance(type, ir.VectorType):
        return Spelled(type, f"splat ({_typed(uniform(type.element, number))})")
    return Spelled(type, str(int(number))) if isinstance(type, ir.IntType) else type(number)


def lane_list(numbers: Sequence[int], element: ir.Type = I32) -> ir.Value:
    lanes = f", {element} ".join(map(str, numbers))
    text = f"<{element} {lanes}>" if any(numbers) else "zeroinitializer"
    return Spelled(vector_type(element, len(numbers)), text)


def _typed(value: ir.Value) -> str:
    return f"{value.type} {value.get_reference()}"


def _aligned(align: int | None) -> str:
    return "" if align is None else f", align {align}"


def _binary(opcode: str) -> Callable[..., ir.Value]:
    def emit(self: QuickBuilder, a: ir.Value, b: ir.Value, flags: Sequence[str] = ()) -> ir.Value:
        return self.emit(a.type, f"{' '.join([opcode, *flags])} {_typed(a)}, {b.get_reference()}")

    return emit


class QuickBuilder(ir.IRBuilder):  # type: ignore[misc]
    """Spells the common instructions as it adds them, in a third of llvmlite's time.

    What it leaves unchecked, LLVM's parser checks. A function may have only one such builder.
    """

    def __init__(self, block: ir.Block) -> None:
        super().__init__(block)
        self._numbers = itertools.count()

    def emit(self, type: ir.Type, text: str) -> ir.Value:
        name = f"%v{next(self._numbers)}"
        instruction = Spelled(type, name, f"{name} = {text}")
        self._insert(instruction)
        return instruction

    add, sub, mul, udiv, urem = map(_binary, ("add", "sub", "mul", "udiv", "urem"))
    and_, or_, xor, shl, lshr = map(_binary, ("and", "or", "xor", "shl", "lshr"))
    fadd, fsub, fmul, fdiv = map(_binary, ("fadd", "fsub", "fmul", "fdiv"))

    def select(self, condition: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.emit(a.type, f"select {_typed(condition)}, {_typed(a)}, {_typed(b)}")

    def gep(
        self, pointer: ir.Value, indices: Sequence[ir.Value], source_etype: ir.Type
    ) -> ir.Value:
        (index,) = indices
        is_vector = isinstance(index.type, ir.VectorType)
        type = vector_type(POINTER, index.type.count) if is_vector else POINTER
        return self.emit(type, f"getelementptr {source_etype}, {_typed(pointer)}, {_typed(index)}")

    def load(self, pointer: ir.Value, typ: ir.Type, align: int | None = None) -> ir.Value:
        return self.emit(typ, f"load {typ}, ptr {pointer.get_reference()}{_aligned(align)}")

    def store(self, value: ir.Value, pointer: ir.Value, align: int | None = None) -> None:
        text = f"store {_typed(value)}, ptr {pointer.get_reference()}{_aligned(align)}"
        self._insert(Spelled(ir.VoidType(), "", text))

    def call(
        self, callee: ir.Value, operands: Sequence[ir.Value], attrs: Sequence[str] = ()
    ) -> ir.Value:
        result = callee.function_type.return_type
        if attrs or isinstance(result, ir.VoidType):
            return super().call(callee, operands, attrs=attrs)
        arguments = ", ".join(map(_typed, operands))
        return self.emit(result, f"call {result} {callee.get_reference()}({arguments})")

    def insert_element(self, vector: ir.Value, value: ir.Value, lane: ir.Value) -> ir.Value:
        text = f"insertelement {_typed(vector)}, {_typed(value)}, {_typed(lane)}"
        return self.emit(vector.type, text)

    def shuffle_vector(self, a: ir.Value, b: ir.Value, picks: ir.Value) -> ir.Value:
        type = vector_type(a.type.element, picks.type.count)
        return self.emit(type, f"shufflevector {_typed(a)}, {_typed(b)}, {_typed(picks)}")
