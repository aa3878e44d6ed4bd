"""Runs a segment as one native call, in an arena that each concurrent call has to itself."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

import numpy as np

from lect import Size, sizes
from lect_cpu.allocation import Array, aligned_empty, lasting_bytes, side_by_side
from lect_cpu.codegen import workspace_bytes
from lect_cpu.runtime import Frame, Step, StepTable
from lect_kernel.experimental import Buffer, KernelCode, Segment, slot_offsets

_MOST_CALLS_KEPT = 256
_SMALLEST_ALIGNED = 1 << 14  # Below this, aligning an output costs more than it saves.


@dataclass(frozen=True, slots=True)
class Call:
    """A frame for given sizes, and how to make each output."""

    frame: Frame
    makers: list[Callable[[], Array]]


@dataclass
class Arena:
    """Working memory, which only grows, and the calls that point into it."""

    memory: Array = field(default_factory=lambda: np.empty(0, np.uint8))
    calls: dict[Hashable, Call] = field(default_factory=dict)


class SegmentRunner:
    """A frame's words are the fault, the inputs, the outputs, and then what `_word` hands out."""

    def __init__(
        self, segment: Segment, addresses: Mapping[KernelCode, int], owner: object, threads: int
    ) -> None:
        self.segment = segment
        self.idle: list[Arena] = []
        self._owner = owner  # The machine code lives as long as this does.
        self._threads = threads
        arrays = [*segment.inputs, *segment.outputs]
        self._arrays = len(arrays)
        self._words: dict[Buffer | Size | None, int] = {b: at for at, b in enumerate(arrays, 1)}
        self._workspace = {workspace_bytes(code) for code in {x.code for x in segment.launches}}
        steps = []
        for launch in segment.launches:
            code = launch.code
            arguments = [*launch.inputs, *launch.outputs, *map(sizes.symbol, code.symbols), None]
            slots = [self._word(argument) for argument in arguments]
            steps.append(
                Step(addresses[code], slots, self._word(code.tasks), self._word(code.work))
            )
        self._table = StepTable(steps)
        buffers = [*arrays, *(buffer for slot in segment.slots for buffer in slot)]
        known = [size for size in self._words if not isinstance(size, (Buffer, type(None)))]
        shapes = [extent for buffer in buffers for extent in buffer.shape]
        self._symbols = sorted(sizes.symbols(*known, *shapes, *(g.size for g in segment.guards)))

    def _word(self, holding: Buffer | Size | None) -> int:
        """The word for a buffer's address, for a size, or with None for the workspace."""
        return self._words.setdefault(holding, 1 + len(self._words))

    def __call__(self, inputs: Sequence[Array], symbols: Mapping[str, int]) -> list[Array]:
        arena = self.take_arena()
        try:
            call = self.call_for(arena, symbols)
            outputs = [make() for make in call.makers]
            if failed := call.frame.run((*inputs, *outputs)):
                self.fail(call.frame, failed)
            return outputs
        finally:
            self.idle.append(arena)

    def profile(
        self, inputs: Sequence[Array], symbols: Mapping[str, int]
    ) -> tuple[list[Array], list[float]]:
        """As a call, but it also gives the seconds of each launch."""
        arena = self.take_arena()
        try:
            call = self.call_for(arena, symbols)
            outputs = [make() for make in call.makers]
            seconds = call.frame.profile((*inputs, *outputs))
            if call.frame.words[0]:  # A fault: only a plain run says in which launch.
                self.fail(call.frame, call.frame.run((*inputs, *outputs)))
            return outputs, seconds
        finally:
            self.idle.append(arena)

    def take_arena(self) -> Arena:
        try:
            return self.idle.pop()
        except IndexError:
            return Arena()

    def fail(self, frame: Frame, step: int) -> NoReturn:
        raise self.segment.launches[step - 1].fault(int(frame.words[0]))

    def call_for(self, arena: Arena, symbols: Mapping[str, int]) -> Call:
        key = tuple([symbols.get(name) for name in self._symbols])
        if key not in arena.calls:
            if len(arena.calls) >= _MOST_CALLS_KEPT:
                arena.calls.clear()
            call = self._prepare(arena, symbols)
            arena.calls[key] = call
        return arena.calls[key]

    def _prepare(self, arena: Arena, symbols: Mapping[str, int]) -> Call:
        for guard in self.segment.guards:
            guard.check(symbols)
        *starts, end = slot_offsets(self.segment, symbols)
        workspace = max((sizes.evaluate(size, symbols) for size in self._workspace), default=0)
        if end + workspace * self._threads > arena.memory.size:
            arena.calls.clear()
            arena.memory = lasting_bytes(end + workspace * self._threads)
        base = arena.memory.ctypes.data
        placed = {
            b: base + at for slot, at in zip(self.segment.slots, starts, strict=True) for b in slot
        }
        frame = Frame(self._table, 1 + len(self._words), self._arrays, self._threads)
        for holding, word in list(self._words.items())[self._arrays :]:
            if holding is None:
                frame.words[word] = base + end
            elif isinstance(holding, Buffer):
                frame.words[word] = placed.get(holding) or holding.data.ctypes.data
            else:
                frame.words[word] = min(sizes.evaluate(holding, symbols), 2**63 - 1)
        return Call(frame, _makers(self.segment.outputs, symbols))


def _makers(outputs: Sequence[Buffer], symbols: Mapping[str, int]) -> list[Callable[[], Array]]:
    if all(buffer.is_static for buffer in outputs):  # A setup, which runs once.
        return [array.view for array in side_by_side(outputs)]
    return [_maker(buffer, symbols) for buffer in outputs]


def _maker(buffer: Buffer, symbols: Mapping[str, int]) -> Callable[[], Array]:
    shape = tuple(sizes.evaluate(extent, symbols) for extent in buffer.shape)
    is_small = 0 < sizes.evaluate(buffer.bytes, symbols) < _SMALLEST_ALIGNED
    return partial(np.empty if is_small else aligned_empty, shape, buffer.element.dtype)
