"""Computes a segment's sizes, guards and addresses in native code, from the values of its symbols.

A size program is a table of three-address instructions that one native function runs, so a model
needs no code of its own compiled for it. Its registers have 128 bits: a guard may be about the very
limit of 64.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from lect import Dim, LectError, Size, sizes

SYMBOL = "lect_run_size_program"

_I64, _I128 = ir.IntType(64), ir.IntType(128)
_DIVIDING = ir.IntType(192)  # LLVM expands this division in place, and calls libgcc for 128 bits.


class Opcode(IntEnum):
    """An instruction is an opcode, its destination, and the registers `a` and `b`."""

    ADD = 0
    MULTIPLY = 1
    DIVIDE = 2
    REMAINDER = 3
    MINIMUM = 4
    MAXIMUM = 5
    REQUIRE = 6  # Fails if `a` is negative.
    STORE = 7  # Writes `a` to the word `destination`, and fails if it does not fit.


_OPERATORS = dict(zip(["+", "*", "//", "%", "min", "max"], Opcode, strict=False))


class Register(NamedTuple):
    number: int


class SizeProgram:
    """Gathers instructions. Each failure is blamed on the latest `subject`."""

    def __init__(self) -> None:
        self.subject: Any = None
        self.inputs: dict[Any, Register] = {}
        self._initial: list[int] = []
        self._instructions: list[tuple[int, int, int, int]] = []
        self._subjects: list[Any] = []
        self._known: dict[Any, Register] = {}
        self._operations = {
            name: functools.partial(self.apply, opcode) for name, opcode in _OPERATORS.items()
        }

    def input(self, name: Any) -> Register:
        """A register that each run fills."""
        if name not in self.inputs:
            self.inputs[name] = self._register(0)
        return self.inputs[name]

    def value(self, size: Size | Register) -> Register:
        if isinstance(size, Register):
            return size
        if size not in self._known:
            if isinstance(size, Dim):
                found = sizes.interpret(size, lambda s: self.input(s.name or s), self._operations)
            elif -(2**127) <= size < 2**127:
                found = self._register(size)
            else:  # It overflows when it is run, and so has the right subject.
                found = self.apply(Opcode.MULTIPLY, 2**126, 2**126)
            self._known[size] = self.value(found)
        return self._known[size]

    def apply(self, opcode: Opcode, a: Size | Register, b: Size | Register) -> Register:
        key = opcode, self.value(a).number, self.value(b).number
        if key not in self._known:
            self._known[key] = self._register(0)
            self._append(opcode, self._known[key].number, *key[1:])
        return self._known[key]

    def require(self, size: Size | Register) -> None:
        self._append(Opcode.REQUIRE, 0, self.value(size).number, 0)

    def store(self, word: int, size: Size | Register) -> None:
        self._append(Opcode.STORE, word, self.value(size).number, 0)

    def _register(self, initial: int) -> Register:
        self._initial.append(initial)
        return Register(len(self._initial) - 1)

    def _append(self, opcode: Opcode, destination: int, a: int, b: int) -> None:
        self._instructions.append((opcode, destination, a, b))
        self._subjects.append(self.subject)

    @functools.cached_property
    def tables(self) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
        """The instructions, and the registers at the start: two words each, the low one first."""
        initial = b"".join(value.to_bytes(16, "little", signed=True) for value in self._initial)
        return np.array(self._instructions, np.int64), np.frombuffer(initial, np.int64)

    def run(
        self, native: Callable[..., int], inputs: Mapping[Any, int], words: np.ndarray[Any, Any]
    ) -> Any:
        """Fills `words`. Gives None, or the subject of what failed. No input may be negative."""
        instructions, initial = self.tables
        registers = initial.copy()
        for name, register in self.inputs.items():
            registers[2 * register.number] = value_of(name, inputs)
        addresses = [array.ctypes.data for array in (instructions, registers, words)]
        failed = native(*addresses, len(instructions))
        return self.subject_of(failed) if failed else None

    def subject_of(self, status: int) -> Any:
        """What to blame when the interpreter gives this status."""
        return self._subjects[status - 1]


def value_of(name: Any, symbols: Mapping[Any, int]) -> int:
    if name not in symbols:
        raise LectError(f"nothing gives a value to the size {name}")
    return symbols[name]


def define_interpreter(module: ir.Module) -> None:
    """`(instructions, registers, words, count)`: gives 0, or 1 + the instruction that failed."""
    pointers = [_I64.as_pointer(), _I128.as_pointer(), _I64.as_pointer()]
    function = ir.Function(module, ir.FunctionType(_I64, [_I64] * 4), SYMBOL)
    *addresses, count = function.args
    entry, top, body, failure, done = map(function.append_basic_block, [""] * 5)
    code = ir.IRBuilder(entry)
    instructions, registers, words = map(code.inttoptr, addresses, pointers)
    code.branch(top)
    code.position_at_end(top)
    position = code.phi(_I64)
    position.add_incoming(_I64(0), entry)
    following = code.add(position, _I64(1))
    code.cbranch(code.icmp_signed("<", position, count), body, done)
    for block, status in (failure, following), (done, _I64(0)):
        code.position_at_end(block)
        code.ret(status)
    code.position_at_end(body)
    row = code.gep(instructions, [code.mul(position, _I64(4))])
    opcode, destination, *sources = (code.load(code.gep(row, [_I64(k)])) for k in range(4))
    a, b = (code.load(code.gep(registers, [source]), align=8) for source in sources)
    dispatch = code.switch(opcode, failure)
    for case in Opcode:
        code.position_at_end(function.append_basic_block())
        dispatch.add_case(_I64(case.value), code.block)
        result, has_failed = _execute(code, case, a, b)
        if result is not None:
            place = code.gep(words if case is Opcode.STORE else registers, [destination])
            code.store(result, place, align=8)
        position.add_incoming(following, code.block)
        code.cbranch(has_failed or ir.IntType(1)(0), failure, top)


def _execute(code: ir.IRBuilder, opcode: Opcode, a: ir.Value, b: ir.Value) -> tuple[Any, Any]:
    """The result, and whether the instruction fails. Either may be None."""
    if opcode in (Opcode.ADD, Opcode.MULTIPLY):
        pair = (code.sadd_with_overflow if opcode is Opcode.ADD else code.smul_with_overflow)(a, b)
        return code.extract_value(pair, 0), code.extract_value(pair, 1)
    if opcode in (Opcode.MINIMUM, Opcode.MAXIMUM):
        picks_a = code.icmp_signed("<" if opcode is Opcode.MINIMUM else ">", a, b)
        return code.select(picks_a, a, b), None
    if opcode is Opcode.REQUIRE:
        return None, code.icmp_signed("<", a, _I128(0))
    if opcode is Opcode.STORE:
        word = code.trunc(a, _I64)
        return word, code.icmp_signed("!=", code.sext(word, _I128), a)
    # Division rounds down, and by zero gives zero, as in `lect.sizes`.
    is_by_zero = code.icmp_signed("==", b, _I128(0))
    a, b = code.select(is_by_zero, _I128(0), a), code.select(is_by_zero, _I128(1), b)
    quotient = code.trunc(code.sdiv(code.sext(a, _DIVIDING), code.sext(b, _DIVIDING)), _I128)
    rest = code.sub(a, code.mul(quotient, b))
    signs_differ = code.icmp_signed("<", code.xor(rest, b), _I128(0))
    was_rounded_up = code.and_(signs_differ, code.icmp_signed("!=", rest, _I128(0)))
    quotient = code.sub(quotient, code.zext(was_rounded_up, _I128))
    return quotient if opcode is Opcode.DIVIDE else code.sub(a, code.mul(quotient, b)), None
