"""A backend for kernels that run in this process. A target has only to compile them."""

from __future__ import annotations

import functools
import itertools
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import lect
from lect import LectError, Value, sizes
from lect_kernel.compiler.backend import Backend, Runner
from lect_kernel.compiler.bufferize.accessors import KernelCode, Segment
from lect_kernel.compiler.lower.context import Machine
from lect_kernel.compiler.schedule.scheduling import Grid
from lect_kernel.compiler.schedule.stage import Stage
from lect_kernel.compiler.storage import ALIGNMENT, byte_count
from lect_kernel.language.functions import Array
from lect_kernel.vectorize import default_schedule

HostKernel: TypeAlias = Callable[[Sequence[int], int], int]
"""Takes the values of `KernelCode.arguments`, where memory is an address, and the number of tasks.
It runs the tasks in order, and gives what a `kernel.fault` reported, or else 0."""

_MOST_LAYOUTS_KEPT = 64


class HostBackend(Backend):
    """Checks guards, lays out buffers, launches kernels and words their errors, from Python."""

    def __init__(self, name: str, machine: Machine, options: lect.CompileOptions) -> None:
        self.name = name
        self.machine = replace(
            machine, precision=options.precision, check_bounds=options.check_bounds
        )

    def schedule(self, stages: Sequence[Stage], memories: dict[Value, Any]) -> Grid:
        return default_schedule(stages, memories, self.machine)

    @abstractmethod
    def compile(self, codes: Sequence[KernelCode]) -> Sequence[HostKernel]:
        """A function for each of the kernels, whose names differ. Many threads may call one."""

    def load(self, segments: Sequence[Segment], data: Mapping[Value, Any]) -> list[Runner]:
        codes = {launch.code.name: launch.code for s in segments for launch in s.launches}
        kernels = dict(zip(codes, self.compile([*codes.values()]) if codes else (), strict=True))
        return [_HostRunner(segment, kernels, data) for segment in segments]

    def profile(
        self, runner: Runner, inputs: Sequence[Any], symbols: Mapping[str, int]
    ) -> tuple[Sequence[Any], Sequence[float]]:
        assert isinstance(runner, _HostRunner)
        return runner.run(inputs, symbols)


class _Layout(NamedTuple):
    """What a segment's sizes come to in one call."""

    offsets: dict[Value, int]
    arena_bytes: int
    shapes: list[list[int]]
    launches: list[tuple[list[int], list[int], int]]
    """For each, the offsets of its scratch memory, its parameters and its number of tasks."""


class _HostRunner:
    def __init__(
        self, segment: Segment, kernels: Mapping[str, HostKernel], data: Mapping[Value, Any]
    ) -> None:
        self._segment, self._data = segment, data
        self._kernels = [kernels[launch.code.name] for launch in segment.launches]
        self._layout = functools.lru_cache(_MOST_LAYOUTS_KEPT)(functools.partial(_lay_out, segment))
        self._arenas: list[Array] = []

    def __call__(self, inputs: Sequence[Array], symbols: Mapping[str, int]) -> Sequence[Array]:
        return self.run(inputs, symbols)[0]

    def run(
        self, inputs: Sequence[Array], symbols: Mapping[str, int]
    ) -> tuple[list[Array], list[float]]:
        """Gives the outputs, and the seconds of each launch."""
        segment, layout = self._segment, self._layout(*symbols.items())
        try:
            outputs = [
                inputs[segment.ties[at]]
                if at in segment.ties
                else np.empty(shape, value.type.element_type.dtype)
                for at, (value, shape) in enumerate(
                    zip(segment.outputs, layout.shapes, strict=True)
                )
            ]
            arena = self._take_arena(layout.arena_bytes + ALIGNMENT)
        except (MemoryError, ValueError):
            raise LectError(f"there is not enough memory for the sizes {dict(symbols)}") from None
        arrays = [*inputs, *outputs, *[self._data[value] for value in segment.statics]]
        values = [*segment.inputs, *segment.outputs, *segment.statics]
        addresses = {v: array.ctypes.data for v, array in zip(values, arrays, strict=True)}
        base = _aligned(arena.ctypes.data)
        addresses |= {value: base + offset for value, offset in layout.offsets.items()}
        clock = [time.perf_counter()]
        for launch, kernel, (scratch, parameters, tasks) in zip(
            segment.launches, self._kernels, layout.launches, strict=True
        ):
            buffers = [addresses[value] for value in (*launch.inputs, *launch.outputs)]
            buffers += [base + offset for offset in scratch]
            if tasks > 0 and (fault := kernel([*buffers, *parameters], tasks)):
                raise launch.fault(fault, symbols)
            clock.append(time.perf_counter())
        self._arenas.append(arena)
        return outputs, [end - start for start, end in itertools.pairwise(clock)]

    def _take_arena(self, size: int) -> Array:
        """One that no other call is using. A new one would cost a page fault for each page."""
        try:
            arena = self._arenas.pop()
        except IndexError:
            return np.empty(size, np.uint8)
        return arena if arena.size >= size else np.empty(size, np.uint8)


def _lay_out(segment: Segment, *known: tuple[str, int]) -> _Layout:
    symbols = dict(known)
    for guard in segment.guards:
        guard.check(symbols)

    def value_of(size: lect.Size) -> int:
        return sizes.evaluate(size, symbols)

    offsets, end = dict[Value, int](), 0
    for slot in segment.slots:
        offsets.update(dict.fromkeys(slot, end))
        end += _aligned(max(value_of(byte_count(buffer.type)) for buffer in slot))
    launches, arena_bytes = [], end
    for code in (launch.code for launch in segment.launches):
        lengths = [_aligned(value_of(size)) for size in code.scratch_bytes]
        *scratch, last = itertools.accumulate(lengths, initial=end)
        launches.append((scratch, [*map(value_of, code.parameters)], value_of(code.tasks)))
        arena_bytes = max(arena_bytes, last)
    shapes = [[*map(value_of, buffer.type.shape)] for buffer in segment.outputs]
    return _Layout(offsets, arena_bytes, shapes, launches)


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
