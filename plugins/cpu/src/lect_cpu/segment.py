"""Runs a segment as one native call, in an arena that each concurrent call has to itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import numpy as np

from lect import Value
from lect_cpu.allocation import Array, aligned_empty, lasting_bytes, side_by_side
from lect_cpu.frame_layout import FrameLayout
from lect_cpu.runtime import Frame
from lect_kernel.targets import KernelCode, Segment

_MOST_CALLS_KEPT = 256
_SMALLEST_ALIGNED = 1 << 14  # Below this, aligning an output costs more than it saves.


@dataclass(frozen=True, slots=True)
class PreparedCall:
    """A frame for given sizes, and how to make each output that is not tied."""

    frame: Frame
    makers: list[Callable[[], Array]]


@dataclass
class Arena:
    """Working memory, which only grows, and the calls that point into it."""

    memory: Array = field(default_factory=lambda: np.empty(0, np.uint8))
    calls: dict[Hashable, PreparedCall] = field(default_factory=dict)


class SegmentRunner:
    def __init__(
        self,
        segment: Segment,
        data: Mapping[Value, Any],
        addresses: Mapping[KernelCode, int],
        owner: object,
        threads: int,
    ) -> None:
        self.segment = segment
        self.idle: list[Arena] = []
        self._data = data
        self._owner = owner  # The machine code lives as long as this does.
        self.layout = FrameLayout(segment, addresses, threads)
        made = [at for at in range(len(segment.outputs)) if at not in segment.ties]
        self._made_types = [segment.outputs[at].type for at in made]
        sources = segment.ties | {at: len(segment.inputs) + k for k, at in enumerate(made)}
        self._sources = [sources[at] for at in sorted(sources)]
        """Where each output is among the inputs and, after those, the arrays that a call makes."""

    def __call__(self, inputs: Sequence[Array], symbols: Mapping[str, int]) -> list[Array]:
        arena = self.take_arena()
        try:
            call = self.call_for(arena, symbols)
            outputs = self._outputs(call, inputs)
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
            outputs = self._outputs(call, inputs)
            seconds = call.frame.profile((*inputs, *outputs))
            if call.frame.words[0]:  # A fault: only a plain run says in which launch.
                self.fail(call.frame, call.frame.run((*inputs, *outputs)))
            return outputs, seconds
        finally:
            self.idle.append(arena)

    def _outputs(self, call: PreparedCall, inputs: Sequence[Array]) -> list[Array]:
        arrays = [*inputs, *[make() for make in call.makers]]
        return [arrays[at] for at in self._sources]

    def take_arena(self) -> Arena:
        try:
            return self.idle.pop()
        except IndexError:
            return Arena()

    def fail(self, frame: Frame, launch: int) -> NoReturn:
        raise self.layout.fault(launch, frame.words)

    def call_for(self, arena: Arena, symbols: Mapping[str, int]) -> PreparedCall:
        key = tuple([symbols.get(name) for name in self.layout.symbols])
        if key not in arena.calls:
            if len(arena.calls) >= _MOST_CALLS_KEPT:
                arena.calls.clear()
            call = self._prepare(arena, symbols)
            arena.calls[key] = call
        return arena.calls[key]

    def _prepare(self, arena: Arena, symbols: Mapping[str, int]) -> PreparedCall:
        layout = self.layout
        frame = layout.frame(symbols, arena.memory.ctypes.data, self._data)
        if (needed := layout.arena_bytes(frame)) > arena.memory.size:
            arena.calls.clear()
            # With room to spare, or sizes that creep up would fault its pages in at every call.
            arena.memory = lasting_bytes(max(needed, arena.memory.size * 5 // 4))
            frame = layout.frame(symbols, arena.memory.ctypes.data, self._data)
        if self.segment.is_setup:  # It runs once.
            arrays = side_by_side([value.type for value in self.segment.outputs])
            return PreparedCall(frame, [array.view for array in arrays])
        shapes = layout.output_shapes(frame).items()
        makers = {type: _maker(shape, type.element_type.dtype) for type, shape in shapes}
        return PreparedCall(frame, [makers[type] for type in self._made_types])


def _maker(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Array]:
    is_small = 0 < math.prod(shape) * dtype.itemsize < _SMALLEST_ALIGNED
    return partial(np.empty if is_small else aligned_empty, shape, dtype)
