"""Runs bytecode, and gives it the memory that it asks for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lect import LectError
from lect_cpu.allocation import Array, aligned_empty, lasting_bytes
from lect_cpu.assembler import Bytecode, Output
from lect_cpu.runtime import runtime
from lect_cpu.runtime.bytecode import Block, State, Status, size_class
from lect_cpu.runtime.frame import usable_threads
from lect_cpu.runtime.function_builder import WORD_BYTES
from lect_cpu.runtime.size_program import value_of

_LARGEST_COPIED = 1 << 15  # Up to here, copying an output is faster than replacing its block.


class BytecodeRunner:
    def __init__(self, code: Bytecode, threads: int, owner: object) -> None:
        self.code, self.threads = code, threads
        self.table = np.array(code.rows, np.int64)
        self.idle: list[Workspace] = []
        self._owner = owner  # The machine code and the tables of launches live as long as this.

    def __call__(
        self, inputs: Sequence[Array], donated: Sequence[bool], symbols: dict[str, int]
    ) -> list[Array]:
        try:
            workspace = self.idle.pop()
        except IndexError:
            workspace = Workspace(self)
        outputs = workspace.run(tuple(inputs), donated, symbols)
        self.idle.append(workspace)  # Not after an error, which leaves references behind.
        return outputs


class HeapBlock(NamedTuple):
    header: Array
    memory: Array


class Workspace:
    """The words, the arena and the blocks of one call at a time. `blocks` are by their address."""

    def __init__(self, runner: BytecodeRunner) -> None:
        self._code = code = runner.code
        self._words = words = np.array(code.words, np.int64)
        self._base = words.ctypes.data
        words[State.CODE], words[State.INPUT_COUNT] = runner.table.ctypes.data, len(code.inputs)
        words[State.THREADS] = usable_threads(runner.threads)
        self._resume = runtime().interpreter(words)
        self._inputs = {self.address(block): at for at, block in enumerate(code.inputs)}
        self.blocks: dict[int, HeapBlock] = {}

    def address(self, word: int) -> int:
        return self._base + word * WORD_BYTES

    def run(
        self, inputs: tuple[Array, ...], donated: Sequence[bool], symbols: dict[str, int]
    ) -> list[Array]:
        code, words = self._code, self._words.data
        for name, word in code.symbols.items():
            words[word] = value_of(name, symbols)
        for block, is_donated in zip(code.inputs, donated, strict=True):
            words[block + Block.REFERENCES] = (
                1 if is_donated else 2
            )  # The caller's, and the call's.
        words[State.POSITION] = 0
        # Python runs its signal handlers in this loop, so Ctrl-C ends it after a pause.
        while status := self._resume(inputs):
            if status == Status.NEEDS_BLOCK:
                self._add_block(words[State.DETAIL])
            elif status == Status.NEEDS_ARENA:
                self._grow_arena(words[State.DETAIL])
            elif status == Status.FAILED:
                raise code.failures[words[State.POSITION]](words)
            else:
                assert status == Status.PAUSED
        for name, word in code.learned.items():
            symbols[name] = words[word]
        return [self._output(output, inputs, words) for output in code.outputs]

    def allocate(self, size: int) -> tuple[Array, int]:
        """Memory for a block, and the free list that it goes to when it has been used."""
        exponent = size_class(size)
        return aligned_empty([1 << exponent], np.dtype(np.uint8)), State.FREE_LISTS + exponent

    def _add_block(self, size: int) -> None:
        (memory, free_list), header = self.allocate(size), np.zeros(len(Block), np.int64)
        header[Block.DATA], header[Block.CAPACITY] = memory.ctypes.data, memory.size
        header[Block.FREE_LIST] = self.address(free_list)
        self.blocks[address := header.ctypes.data] = HeapBlock(header, memory)
        self._push(address, State.FREE_LISTS + size_class(size))

    def _push(self, block: int, free_list: int) -> None:
        self.blocks[block].header[Block.NEXT] = self._words[free_list]
        self._words[free_list] = block

    def _grow_arena(self, size: int) -> None:
        # With room to spare, as a loop's sizes may grow in every iteration.
        self._arena = lasting_bytes(max(size, int(self._words[State.ARENA_BYTES]) * 3 // 2))
        self._words[State.ARENA] = self._arena.ctypes.data
        self._words[State.ARENA_BYTES] = self._arena.size

    def _output(self, output: Output, inputs: Sequence[Array], words: Sequence[int]) -> Array:
        block = words[output.tensor]
        if block in self._inputs:
            return inputs[self._inputs[block]]
        (header, memory), shape = self.blocks[block], [words[word] for word in output.shape]
        try:
            array: Array = np.ndarray(shape, output.dtype, memory)
        except ValueError:
            raise LectError(f"there is not enough memory for the sizes {shape}") from None
        if memory.size > _LARGEST_COPIED:
            del self.blocks[block]
            return array
        self._push(block, (int(header[Block.FREE_LIST]) - self._base) // WORD_BYTES)
        return array.copy()
