"""Structured code over llvmlite's IR builder, for the runtime's few native functions.

Every value is a 64-bit word, be it a count or an address. The 64-bit calling conventions pass
narrower integers and pointers in the same registers, so C functions are called with words too.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from llvmlite import ir

WORD_BYTES = 8
_I64 = ir.IntType(64)
_VOID = ir.VoidType()

WordLike: TypeAlias = "Word | int"


def _value(operand: WordLike) -> ir.Value:
    return operand.value if isinstance(operand, Word) else _I64(int(operand))


def _signature(arity: int, result: ir.Type = _I64) -> ir.FunctionType:
    return ir.FunctionType(result, [_I64] * arity)


def _arithmetic(instruction: str) -> Callable[[Word, WordLike], Word]:
    def emit(left: Word, right: WordLike) -> Word:
        return Word(left.builder, getattr(left.builder, instruction)(left.value, _value(right)))

    return emit


def _comparison(predicate: str) -> Callable[[Word, WordLike], Word]:
    def emit(left: Word, right: WordLike) -> Word:
        return Word(left.builder, left.builder.icmp_signed(predicate, left.value, _value(right)))

    return emit


@dataclass(frozen=True, eq=False)
class Word:
    """A signed 64-bit value, or the truth value of a comparison of two."""

    builder: ir.IRBuilder
    value: ir.Value

    __add__ = _arithmetic("add")
    __sub__ = _arithmetic("sub")
    __mul__ = _arithmetic("mul")
    __floordiv__ = _arithmetic("udiv")  # Only counts are divided.
    __and__ = _arithmetic("and_")
    __or__ = _arithmetic("or_")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs = _comparison("!=")

    def __invert__(self) -> Word:
        return Word(self.builder, self.builder.not_(self.value))

    def choose(self, if_true: WordLike, if_false: WordLike) -> Word:
        chosen = self.builder.select(self.value, _value(if_true), _value(if_false))
        return Word(self.builder, chosen)

    def at_most(self, limit: WordLike) -> Word:
        return (self < limit).choose(self, limit)

    def offset(self, words: WordLike) -> Word:
        """The address that lies `words` words past this one."""
        return self + words * WORD_BYTES

    def byte(self) -> Word:
        """The byte in memory at this address."""
        pointer = self.builder.inttoptr(self.value, ir.IntType(8).as_pointer())
        return Word(self.builder, self.builder.zext(self.builder.load(pointer), _I64))

    def bit_length(self) -> Word:
        zeros = self.builder.ctlz(self.value, ir.IntType(1)(0))
        return Word(self.builder, self.builder.sub(_I64(64), zeros))

    def __getitem__(self, index: WordLike) -> Cell:
        """The word in memory that lies `index` words past this address."""
        pointer = self.builder.inttoptr(self.offset(index).value, _I64.as_pointer())
        return Cell(self.builder, pointer)


@dataclass(frozen=True, eq=False)
class Cell:
    """One word of memory. An `ordering` is LLVM's name for one, and makes the access atomic."""

    builder: ir.IRBuilder
    pointer: ir.Value

    @property
    def address(self) -> Word:
        return Word(self.builder, self.builder.ptrtoint(self.pointer, _I64))

    def load(self, ordering: str | None = None) -> Word:
        if ordering is None:
            return Word(self.builder, self.builder.load(self.pointer))
        return Word(self.builder, self.builder.load_atomic(self.pointer, ordering, WORD_BYTES))

    def store(self, value: WordLike, ordering: str | None = None) -> None:
        if ordering is None:
            self.builder.store(_value(value), self.pointer)
        else:
            self.builder.store_atomic(_value(value), self.pointer, ordering, WORD_BYTES)

    def update(self, operation: str, value: WordLike, ordering: str) -> Word:
        """Apply `xchg`, `add`, `sub` or `or` atomically, and return what the cell held before."""
        before = self.builder.atomic_rmw(operation, self.pointer, _value(value), ordering)
        return Word(self.builder, before)

    def replace(self, expected: WordLike, value: WordLike, ordering: str) -> Word:
        """Store `value` if the cell holds `expected`, atomically, and return whether it did."""
        outcome = self.builder.cmpxchg(
            self.pointer, _value(expected), _value(value), ordering, "monotonic"
        )
        return Word(self.builder, self.builder.extract_value(outcome, 1))


class FunctionBuilder:
    """The body of a native function while it is being emitted."""

    def __init__(self, function: ir.Function) -> None:
        self.module = function.module
        self.is_x86: bool = self.module.triple.startswith("x86_64")
        self.is_linux = "linux" in self.module.triple
        self._builder = ir.IRBuilder(function.append_basic_block("entry"))
        self.parameters = [Word(self._builder, argument) for argument in function.args]

    def address_of(self, value: ir.Value) -> Word:
        return Word(self._builder, self._builder.ptrtoint(value, _I64))

    def static(self, name: str, words: int) -> Word:
        """The address of the module's zeroed memory called `name`, aligned to two cache lines."""
        if name not in self.module.globals:
            memory = ir.GlobalVariable(self.module, ir.ArrayType(_I64, words), name)
            memory.initializer = memory.value_type(None)
            memory.linkage, memory.align = "internal", 128
        return self.address_of(self.module.globals[name])

    def stack(self, words: int) -> Word:
        """The address of memory that lasts until the function returns."""
        return self.address_of(self._allocate(ir.ArrayType(_I64, words)))

    def variable(self, initial: WordLike) -> Cell:
        cell = Cell(self._builder, self._allocate(_I64))
        cell.store(initial)
        return cell

    def _allocate(self, kind: ir.Type) -> ir.Value:
        with self._builder.goto_entry_block():
            return self._builder.alloca(kind)

    @contextmanager
    def when(self, condition: Word) -> Iterator[None]:
        with self._builder.if_then(condition.value):
            yield

    def switch(self, selector: Word, count: int) -> Iterator[int]:
        """`for case in switch(...):` emits the code of each case. No other value may occur."""
        builder, blocks = self._builder, [self._builder.append_basic_block() for _ in range(count)]
        dispatch, after = builder.switch(selector.value, blocks[0]), builder.append_basic_block()
        for case, block in enumerate(blocks):
            dispatch.add_case(_I64(case), block)
            builder.position_at_end(block)
            yield case
            if not builder.block.is_terminated:
                builder.branch(after)
        builder.position_at_end(after)

    @contextmanager
    def loop(self) -> Iterator[Callable[[Word], None]]:
        """Repeat the block. It is given a function that leaves the loop if a condition holds."""
        top, after = (self._builder.append_basic_block(name) for name in ("loop", "after"))

        def leave_if(condition: Word) -> None:
            with self.when(condition):
                self._builder.branch(after)

        self._builder.branch(top)
        self._builder.position_at_end(top)
        yield leave_if
        self._builder.branch(top)
        self._builder.position_at_end(after)

    @contextmanager
    def count(self, start: WordLike, stop: WordLike) -> Iterator[Word]:
        counter = self.variable(start)
        with self.loop() as leave_if:
            index = counter.load()
            leave_if(index >= stop)
            yield index
            counter.store(index + 1)

    def leave(self, result: WordLike = 0) -> None:
        self._builder.ret(_value(result))

    def fence(self) -> None:
        self._builder.fence("seq_cst")

    def relax(self) -> None:
        """Tell the core that this is a spin loop, so that it saves power and lets a sibling run."""
        if self.is_x86:
            self.intrinsic("llvm.x86.sse2.pause")
        else:  # `yield` does nothing on most AArch64 cores; an instruction barrier does stall.
            self.intrinsic("llvm.aarch64.isb", ir.IntType(32)(15))

    def intrinsic(self, name: str, *arguments: ir.Value, result: ir.Type = _VOID) -> Word:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.declare_intrinsic(name, fnty=signature)
        return Word(self._builder, self._builder.call(function, arguments))

    def libc(self, name: str, *arguments: WordLike) -> Word:
        """Call a C function that returns an `int`."""
        status = self._call_named(name, ir.IntType(32), *arguments)
        return Word(self._builder, self._builder.sext(status.value, _I64))

    def python(self, name: str, *arguments: WordLike) -> Word:
        """Call a function of CPython's stable ABI, which returns an address or nothing."""
        return self._call_named(name, _I64, *arguments)

    def _call_named(self, name: str, result: ir.Type, *arguments: WordLike) -> Word:
        if name not in self.module.globals:
            ir.Function(self.module, _signature(len(arguments), result), name)
        return self.call(self.module.globals[name], *arguments)

    def call_address(self, address: Word, *arguments: WordLike) -> None:
        signature = _signature(len(arguments), _VOID)
        self.call(self._builder.inttoptr(address.value, signature.as_pointer()), *arguments)

    def call(self, function: ir.Value, *arguments: WordLike) -> Word:
        return Word(self._builder, self._builder.call(function, [_value(a) for a in arguments]))


class native:
    """Makes `emit(code, *words)` a native function, which returns 0 unless it leaves earlier.

    Calling it from another function emits a call, and its definition if the module lacks it.
    """

    def __init__(self, emit: Callable[..., None]) -> None:
        self._emit = emit
        self.symbol = f"lect_{emit.__name__.lstrip('_')}"

    def declare(self, module: ir.Module) -> ir.Function:
        """Leaves its definition to another module."""
        arity = len(inspect.signature(self._emit).parameters) - 1
        return ir.Function(module, _signature(arity), self.symbol)

    def define(self, module: ir.Module) -> ir.Function:
        if self.symbol not in module.globals:
            function = self.declare(module)
            builder = FunctionBuilder(function)
            self._emit(builder, *builder.parameters)
            if not all(block.is_terminated for block in function.blocks):
                builder.leave()
        return module.globals[self.symbol]

    def __call__(self, caller: FunctionBuilder, *arguments: WordLike) -> Word:
        return caller.call(self.define(caller.module), *arguments)
