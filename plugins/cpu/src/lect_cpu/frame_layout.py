"""Which word of a segment's call frame holds what, and the size program that fills them in."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import lect
from lect import LectError, Size, Value
from lect_cpu.codegen import workspace_bytes
from lect_cpu.runtime import Frame, LaunchRow, LaunchTable, Opcode, Register, SizeProgram, runtime
from lect_kernel.targets import ALIGNMENT, KernelCode, Segment, byte_count

ARENA, THREADS = ("arena",), ("threads",)  # Not strings, which a size could be named.
_LARGEST_WORD = 2**63 - 1


def size_error(subject: object, symbols: Mapping[str, int]) -> LectError:
    """For a size program that failed."""
    if isinstance(subject, lect.AssertionLike):
        return subject.failure(symbols)
    return LectError("there is not enough memory: a size does not fit in 64 bits")


class FrameLayout:
    """The call frame is an array of 64-bit words: the fault, the input pointers, the output
    pointers, and then sizes, the addresses of other buffers, and that of the threads' workspace.

    The arena holds the plan's slots end to end, and then the workspace.
    """

    def __init__(self, segment: Segment, addresses: Mapping[KernelCode, int], threads: int) -> None:
        self._segment, self.threads = segment, threads
        self.program = program = SizeProgram()
        arrays = [*segment.inputs, *segment.outputs, *segment.statics]
        self._words: dict[Value | Register, int] = {v: at for at, v in enumerate(arrays, 1)}
        self.length = 1 + len(arrays)
        for guard in segment.guards:
            program.subject = guard
            program.require(guard.size)
        program.subject = segment
        workspace = self._place_buffers()
        rows = []
        for launch in segment.launches:
            code = launch.code
            buffers = [self._words[value] for value in (*launch.inputs, *launch.outputs)]
            known = map(self._word, code.parameters)
            work = program.apply(Opcode.MINIMUM, code.work, _LARGEST_WORD)
            arguments = [*buffers, *known, workspace]
            rows.append(LaunchRow(addresses[code], arguments, *map(self._word, (code.tasks, work))))
        self.table = LaunchTable(rows)
        made = [value for at, value in enumerate(segment.outputs) if at not in segment.ties]
        self._shapes = {value.type: [*map(self._word, value.type.shape)] for value in made}
        self._extents = {
            n: self._word(n) for launch in segment.launches for n in launch.fault_extents
        }
        self._statics: np.ndarray[Any, Any] | None = None
        self.symbols = [name for name in program.inputs if isinstance(name, str)]

    def _word(self, size: Size | Register) -> int:
        register = self.program.value(size)
        if register not in self._words:
            self._words[register], self.length = self.length, self.length + 1
            self.program.store(self._words[register], register)
        return self._words[register]

    def _place_buffers(self) -> int:
        """Gives the word of the workspace."""
        apply, arena = self.program.apply, self.program.input(ARENA)
        largest = functools.partial(functools.reduce, functools.partial(apply, Opcode.MAXIMUM))
        end = self.program.value(0)
        for slot in self._segment.slots:
            self._words.update(dict.fromkeys(slot, self._word(apply(Opcode.ADD, arena, end))))
            size = largest({byte_count(value.type): None for value in slot}, 0)
            lines = apply(Opcode.DIVIDE, apply(Opcode.ADD, size, ALIGNMENT - 1), ALIGNMENT)
            end = apply(Opcode.ADD, end, apply(Opcode.MULTIPLY, lines, ALIGNMENT))
        threads = self.program.input(THREADS)
        codes = {launch.code: None for launch in self._segment.launches}
        workspace = apply(Opcode.MULTIPLY, largest(map(workspace_bytes, codes), 0), threads)
        self.arena_word = self._word(apply(Opcode.ADD, end, workspace))
        return self._word(apply(Opcode.ADD, arena, end))

    def frame(self, symbols: Mapping[str, int], arena: int, data: Mapping[Value, Any]) -> Frame:
        """A frame for these sizes and the arena at that address. Raises if a guard fails."""
        segment = self._segment
        arrays = len(segment.inputs) + len(segment.outputs)
        frame = Frame(self.table, self.length, arrays, self.threads)
        if self._statics is None:  # A decoder needs a new frame at every step.
            self._statics = np.array([data[v].ctypes.data for v in segment.statics], np.int64)
        frame.words[1 + arrays :][: len(self._statics)] = self._statics
        inputs: dict[Any, int] = {ARENA: arena, THREADS: self.threads, **symbols}
        failed = self.program.run(runtime().run_size_program, inputs, frame.words)
        if failed:
            raise size_error(failed, symbols)
        return frame

    def fault(self, launch: int, words: Sequence[int] | np.ndarray[Any, Any]) -> LectError:
        """The error for a frame in which the launch of that number, from 1, reported a fault."""
        extents = {size: int(words[word]) for size, word in self._extents.items()}
        return self._segment.launches[launch - 1].fault_with(int(words[0]), extents)

    def faults(self, words: Sequence[int], start: int) -> Iterator[tuple[int, int, LectError]]:
        """Each launch and code of a fault, and its error in a frame at `start`."""
        extents = {size: words[start + word] for size, word in self._extents.items()}
        for at, launch in enumerate(self._segment.launches, 1):
            for code in launch.fault_codes:
                yield at, code, launch.fault_error(code, words[start], extents)

    def arena_bytes(self, frame: Frame) -> int:
        return int(frame.words[self.arena_word])

    def output_shapes(self, frame: Frame) -> dict[lect.ShapedType, tuple[int, ...]]:
        """For each type of the outputs that are not tied."""
        word = frame.words.item
        return {type: tuple(map(word, shape)) for type, shape in self._shapes.items()}
