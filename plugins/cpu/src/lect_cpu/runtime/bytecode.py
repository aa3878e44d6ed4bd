"""The instructions that run control flow around segments, and their native interpreter.

Bytecode is a table, so a program needs no code compiled for its control flow. All that a call
changes is one array of words, and the blocks of memory that those point to.

The interpreter calls nothing of its host. When it needs memory, or has run for a while, it returns
a `Status`; the host acts, and calls it again to repeat the instruction at which it stopped.

A tensor is a word that points to a `Block`. Blocks count their references, so passing a tensor on
copies nothing. One that is not needed goes to the free list of its power of two, from which the
next iteration, or the next call, takes it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from lect_cpu.runtime import pool, size_program
from lect_cpu.runtime.function_builder import Cell, FunctionBuilder, Word, WordLike, native
from lect_cpu.runtime.launches import run_launches

ROW_WORDS = 6
"""An opcode, and up to five operands."""

_SLICE_NANOSECONDS = 50_000_000


class State(IntEnum):
    """The first words of a call."""

    CODE = 0  # The address of the bytecode.
    POSITION = 1
    DETAIL = 2  # What the status is about.
    THREADS = 3
    ARENA = 4
    ARENA_BYTES = 5
    INPUT_COUNT = 6
    DISCARDED = 7  # The free list of the blocks that are not to be used again.
    FREE_LISTS = 8  # The k-th has blocks of 2 ** k bytes.
    INPUTS = 72  # The address of each input's data.


class Status(IntEnum):
    DONE = 0
    PAUSED = 1  # So that the host can handle signals.
    NEEDS_BLOCK = 2  # For `DETAIL` bytes, on the free list that `size_class` names.
    NEEDS_ARENA = 3  # Of `DETAIL` bytes.
    FAILED = 4


class Block(IntEnum):
    """The words that describe a piece of memory."""

    REFERENCES = 0
    DATA = 1
    CAPACITY = 2
    FREE_LIST = 3  # The address of the word that heads it.
    NEXT = 4


SMALLEST_BLOCK = 64


def size_class(size: int) -> int:
    return (max(size, SMALLEST_BLOCK) - 1).bit_length()


@dataclass(frozen=True)
class _Machine:
    """What an instruction is emitted with. `following` is where the interpreter goes next."""

    code: FunctionBuilder
    words: Word
    position: Word
    following: Cell
    deadline: Word

    def stop(self, status: Status, detail: WordLike = 0, resume_at: Word | None = None) -> None:
        self.words[State.POSITION].store(resume_at or self.position)
        self.words[State.DETAIL].store(detail)
        self.code.leave(status)

    def fail_unless_zero(self, status: Word) -> None:
        with self.code.when(status.differs(0)):
            self.stop(Status.FAILED, status)

    def allocate(self, size: Word) -> Word:
        """This may stop, so it comes before an instruction's other effects."""
        rounded = (size < SMALLEST_BLOCK).choose(SMALLEST_BLOCK, size)
        head = self.words[(rounded - 1).bit_length() + State.FREE_LISTS]
        block = head.load()
        with self.code.when(block.equals(0)):
            self.stop(Status.NEEDS_BLOCK, size)
        head.store(block[Block.NEXT].load())
        block[Block.REFERENCES].store(1)
        return block

    def reallocate(self, tensor: Cell, size: Word, kept: Word) -> None:
        block = self.allocate(size)
        self.code.libc("memcpy", block[Block.DATA].load(), _data(tensor), kept)
        release(self, tensor)
        tensor.store(block)


def _data(tensor: Cell) -> Word:
    return tensor.load()[Block.DATA].load()


Instruction = Callable[..., None]
INSTRUCTIONS: list[Instruction] = []
"""By opcode. An operand that is a `Cell` is the index of a word, and a `Word` is a literal."""


def _instruction(emit: Instruction) -> Instruction:
    INSTRUCTIONS.append(emit)
    return emit


# Numbers and jumps.


@_instruction
def finish(m: _Machine) -> None:
    m.stop(Status.DONE)


@_instruction
def move(m: _Machine, to: Cell, source: Cell) -> None:
    to.store(source.load())


@_instruction
def increment(m: _Machine, counter: Cell) -> None:
    counter.store(counter.load() + 1)


@_instruction
def jump_unless_less(m: _Machine, target: Word, a: Cell, b: Cell) -> None:
    with m.code.when(a.load() >= b.load()):
        m.following.store(target)


@_instruction
def jump(m: _Machine, target: Word) -> None:
    """Every loop has one of these, so this is where a long call pauses."""
    with m.code.when(pool.nanoseconds(m.code, coarse=True) > m.deadline):
        m.stop(Status.PAUSED, resume_at=target)
    m.following.store(target)


@_instruction
def require_equal(m: _Machine, a: Cell, b: Cell) -> None:
    m.fail_unless_zero(a.load() - b.load())


@_instruction
def require_nonnegative(m: _Machine, a: Cell) -> None:
    m.fail_unless_zero(a.load().at_most(0))


# Tensors.


@_instruction
def allocate(m: _Machine, tensor: Cell, size: Cell) -> None:
    tensor.store(m.allocate(size.load()))


@_instruction
def borrow(m: _Machine, tensor: Cell, block: Cell, data: Cell) -> None:
    """Makes a tensor of the host's memory. Its block lies among the words, and the host counts."""
    block.address[Block.DATA].store(data.load())
    block.address[Block.FREE_LIST].store(m.words[State.DISCARDED].address)
    tensor.store(block.address)


@_instruction
def share(m: _Machine, to: Cell, tensor: Cell) -> None:
    increment(m, tensor.load()[Block.REFERENCES])
    move(m, to, tensor)


@_instruction
def release(m: _Machine, tensor: Cell) -> None:
    block = tensor.load()
    left = block[Block.REFERENCES].load() - 1
    block[Block.REFERENCES].store(left)
    with m.code.when(left.equals(0)):
        head = block[Block.FREE_LIST].load()[0]
        block[Block.NEXT].store(head.load())
        head.store(block)


@_instruction
def unshare(m: _Machine, tensor: Cell, size: Cell) -> None:
    """Copies a tensor if anything else refers to its block."""
    with m.code.when(tensor.load()[Block.REFERENCES].load() > 1):
        m.reallocate(tensor, size.load(), size.load())


@_instruction
def append(m: _Machine, stack: Cell, rows: Cell, row: Cell, size: Cell, expected: Cell) -> None:
    """Adds a row of `size` bytes to the `rows` of a stack. One that grows gets `expected` bytes."""
    used = rows.load() * size.load()
    needed = used + size.load()
    with m.code.when(needed > stack.load()[Block.CAPACITY].load()):
        m.reallocate(stack, (needed > expected.load()).choose(needed, expected.load()), used)
    m.code.libc("memcpy", _data(stack) + used, _data(row), size.load())


@_instruction
def load_address(m: _Machine, to: Cell, tensor: Cell) -> None:
    to.store(_data(tensor))


@_instruction
def load_bool(m: _Machine, to: Cell, tensor: Cell) -> None:
    to.store(_data(tensor).byte())


@_instruction
def load_int64(m: _Machine, to: Cell, tensor: Cell, index: Word) -> None:
    to.store(_data(tensor)[index].load())


@_instruction
def store_int64(m: _Machine, tensor: Cell, source: Cell) -> None:
    _data(tensor)[0].store(source.load())


# Segments.


@_instruction
def set_input(m: _Machine, register: Cell, source: Cell, is_stale: Cell) -> None:
    with m.code.when(register.load().differs(source.load())):
        move(m, register, source)
        is_stale.store(1)


@_instruction
def evaluate(
    m: _Machine, is_stale: Cell, program: Word, length: Word, registers: Cell, frame: Cell
) -> None:
    """Runs a size program, unless its inputs are what they were the last time."""
    with m.code.when(is_stale.load().differs(0)):
        run = m.code.module.globals[size_program.SYMBOL]
        m.fail_unless_zero(m.code.call(run, program, registers.address, frame.address, length))
        is_stale.store(0)


@_instruction
def reserve(m: _Machine, retry: Word, size: Cell) -> None:
    """An arena that grows moves, so the addresses in it are computed again from `retry`."""
    with m.code.when(size.load() > m.words[State.ARENA_BYTES].load()):
        m.stop(Status.NEEDS_ARENA, size.load(), resume_at=retry)


@_instruction
def launch(m: _Machine, frame: Cell, table: Word, count: Word) -> None:
    threads = m.words[State.THREADS].load()
    m.fail_unless_zero(run_launches(m.code, frame.address, table, count, threads, 0))


@native
def interpret(code: FunctionBuilder, words: Word) -> None:
    deadline = pool.nanoseconds(code, coarse=True) + _SLICE_NANOSECONDS
    table, following = words[State.CODE].load(), code.variable(words[State.POSITION].load())
    with code.loop():
        machine = _Machine(code, words, following.load(), following, deadline)
        row = table.offset(machine.position * ROW_WORDS)
        following.store(machine.position + 1)
        for opcode in code.switch(row[0].load(), len(INSTRUCTIONS)):
            _, *kinds = inspect.get_annotations(INSTRUCTIONS[opcode], eval_str=True).values()
            operands = [(kind, row[at].load()) for at, kind in enumerate(kinds[:-1], 1)]
            INSTRUCTIONS[opcode](machine, *[words[x] if k is Cell else x for k, x in operands])
