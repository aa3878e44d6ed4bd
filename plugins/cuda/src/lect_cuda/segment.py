"""Runs a segment on a stream. Once its sizes and addresses recur, it replays as one CUDA graph.

Each call takes its arena from the stream's memory pool, which keeps concurrent calls apart, and
which in a loop hands out the same addresses again.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from lect import sizes
from lect_cuda.devices import Device
from lect_cuda.steps import Kernels, Sized, Step
from lect_cuda.streams import Memory, Stream, current_stream
from lect_cuda.tensor import CudaTensor, upload
from lect_kernel.experimental import Buffer, Segment, slot_offsets

_MOST_KEPT = 64
_ALIGNMENT = 256  # What cuBLAS wants of its workspace.
_FAULT = np.dtype(np.int32)


@dataclass(frozen=True, eq=False)
class Call:
    """A segment for given sizes. Its arena holds the workspace, the faults' words and the slots."""

    steps: list[Sized]
    faults_offset: int
    offsets: dict[Buffer, int]
    arena_bytes: int
    shapes: list[tuple[int, ...]]


class _Recent:
    """The values that were last asked for, for any thread."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key in self._values:
                self._values[key] = self._values.pop(key)
            return self._values.get(key)

    def put(self, key: Hashable, value: Any) -> None:
        with self._lock:
            self._values[key] = value
            if len(self._values) > _MOST_KEPT:
                del self._values[next(iter(self._values))]


class Constants:
    """The device's copies of static buffers. One lasts as long as a runner needs it."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._copies: WeakValueDictionary[Hashable, Memory] = WeakValueDictionary()

    def __getitem__(self, buffer: Buffer) -> Memory:
        data = buffer.data
        if isinstance(data, CudaTensor):
            return data._memory
        key = data.ctypes.data, data.shape, data.strides, data.dtype
        if (memory := self._copies.get(key)) is None:
            memory = self._copies[key] = upload(self._device, data)._memory
            memory.owner = data  # So that no other array can come to have this key.
        return memory


class SegmentRunner:
    def __init__(
        self, segment: Segment, steps: Sequence[Step], kernels: Kernels, constants: Constants
    ) -> None:
        self.segment = segment
        self._steps, self._kernels, self._device = steps, kernels, kernels.device
        self._constants = constants
        self._fault_bytes = len(steps) * _FAULT.itemsize * any(step.can_fault for step in steps)
        self._calls, self._seen, self._graphs = _Recent(), _Recent(), _Recent()
        self._streams: set[Stream] = set()

    @functools.cached_property
    def statics(self) -> dict[Buffer, Memory]:
        """The constants that the segment reads, and what has been prepared from them."""
        written = {buffer for launch in self.segment.launches for buffer in launch.outputs}
        read = {buffer for launch in self.segment.launches for buffer in launch.inputs}
        return {b: self._constants[b] for b in read - written if b.is_static}

    def __call__(self, inputs: Sequence[CudaTensor], symbols: Mapping[str, int]) -> list[Any]:
        call, stream = self._call_for(symbols), current_stream.get()
        arena, outputs = self._allocate(call, stream)
        key = call, self._addresses(arena, inputs, outputs)
        if (run := self._graphs.get(key)) is None:
            run = functools.partial(self._enqueue, *key)
            if self._seen.get(key):
                self._graphs.put(key, run := self._device.capture(run))
            self._seen.put(key, True)
        run(stream.handle)
        self._check(call, arena)
        return outputs

    def bind(
        self,
        inputs: Sequence[CudaTensor],
        outputs: Sequence[CudaTensor],
        symbols: Mapping[str, int],
    ) -> Callable[[], None]:
        """A run on the stream that is current now. The second is captured, for all that follow."""
        call, stream, device = self._call_for(symbols), current_stream.get(), self._device
        arena = Memory.allocate(device, call.arena_bytes, stream)
        enqueue = functools.partial(self._enqueue, call, self._addresses(arena, inputs, outputs))
        graph = functools.cache(lambda: device.capture(enqueue))
        has_run = False

        def run() -> None:
            nonlocal has_run
            device.activate()
            _use_on(stream, inputs, outputs)  # Other streams may have used them since the last run.
            (graph() if has_run else enqueue)(stream.handle)
            has_run = True
            self._check(call, arena)

        return run

    def profile(
        self, inputs: Sequence[CudaTensor], symbols: Mapping[str, int]
    ) -> tuple[list[CudaTensor], list[float]]:
        """The outputs, and each launch's seconds."""
        call, stream = self._call_for(symbols), current_stream.get()
        arena, outputs = self._allocate(call, stream)
        launches = self._launches(call, self._addresses(arena, inputs, outputs), stream.handle)
        seconds = self._device.time(launches, stream.handle)
        self._check(call, arena)
        return outputs, seconds

    def _allocate(self, call: Call, stream: Stream) -> tuple[Memory, list[CudaTensor]]:
        # The arena goes first, as the outputs may stay with the caller and so move.
        return Memory.allocate(self._device, call.arena_bytes, stream), [
            CudaTensor._empty(self._device, shape, buffer.element.dtype)
            for shape, buffer in zip(call.shapes, self.segment.outputs, strict=True)
        ]

    def _addresses(
        self, arena: Memory, inputs: Sequence[CudaTensor], outputs: Sequence[CudaTensor]
    ) -> tuple[int, ...]:
        """Those of a call's own memory, all of which is made ready for the arena's stream."""
        stream = arena.home
        if stream not in self._streams:
            for memory in self.statics.values():
                memory.use_on(stream)
            self._streams.add(stream)
        _use_on(stream, inputs, outputs)
        return arena.address, *[tensor._memory.address for tensor in (*inputs, *outputs)]

    def _enqueue(self, call: Call, addresses: Sequence[int], stream: int) -> None:
        for launch in self._launches(call, addresses, stream):
            launch(stream)

    def _launches(
        self, call: Call, addresses: Sequence[int], stream: int
    ) -> list[Callable[[int], None]]:
        """Clears the faults' words, and gives what puts each launch on a stream."""
        arena, *given = addresses
        placed = {buffer: memory.address for buffer, memory in self.statics.items()}
        placed.update((buffer, arena + offset) for buffer, offset in call.offsets.items())
        placed.update(zip([*self.segment.inputs, *self.segment.outputs], given, strict=True))
        faults = arena + call.faults_offset
        if self._fault_bytes:
            self._device.zero(faults, self._fault_bytes, stream)
        return [
            functools.partial(
                step.enqueue,
                [placed[buffer] for buffer in (*launch.inputs, *launch.outputs)],
                arena,
                faults + at * _FAULT.itemsize,
            )
            for at, (launch, step) in enumerate(zip(self.segment.launches, call.steps, strict=True))
        ]

    def _check(self, call: Call, arena: Memory) -> None:
        """Waits for a segment that checks indices. What ran after a fault was checked as well."""
        if not self._fault_bytes:
            return
        codes, stream = np.empty(len(self._steps), _FAULT), arena.home.handle
        faults = arena.address + call.faults_offset
        self._device.copy(codes.ctypes.data, faults, codes.nbytes, stream)
        self._device.synchronize(stream)
        for at in np.flatnonzero(codes):
            raise self.segment.launches[at].fault(int(codes[at]))

    def _call_for(self, symbols: Mapping[str, int]) -> Call:
        key = tuple(symbols.items())
        if (call := self._calls.get(key)) is None:
            self._calls.put(key, call := self._prepare(symbols))
        return call  # type: ignore[no-any-return]

    def _prepare(self, symbols: Mapping[str, int]) -> Call:
        segment = self.segment
        for guard in segment.guards:
            guard.check(symbols)
        steps = [step.sized(self._kernels, symbols) for step in self._steps]
        faults_offset = _aligned(max((step.workspace_bytes for step in steps), default=0))
        base = faults_offset + _aligned(self._fault_bytes)
        *starts, end = slot_offsets(segment, symbols)
        offsets = {
            b: base + at for slot, at in zip(segment.slots, starts, strict=True) for b in slot
        }
        shapes = [tuple(sizes.evaluate(n, symbols) for n in b.shape) for b in segment.outputs]
        return Call(steps, faults_offset, offsets, base + end, shapes)


def _use_on(stream: Stream, inputs: Sequence[CudaTensor], outputs: Sequence[CudaTensor]) -> None:
    for tensor in inputs:
        tensor._memory.use_on(stream)
    for tensor in outputs:
        tensor._memory.use_on(stream, writes=True)


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
