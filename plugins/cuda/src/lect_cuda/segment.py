"""Runs a segment on a stream. Once its sizes and addresses recur, it replays as one CUDA graph.

Each call takes its arena from the stream's memory pool, which keeps concurrent calls apart, and
which in a loop hands out the same addresses again.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from lect import Value, sizes
from lect_cuda.devices import Device
from lect_cuda.launchers import Kernels, Launcher, Sized
from lect_cuda.streams import Allocation, Stream, current_stream
from lect_cuda.tensor import CudaTensor, upload
from lect_kernel.targets import Segment, byte_count

T = TypeVar("T")

_MOST_KEPT = 64
_ALIGNMENT = 256  # What cuBLAS wants of its workspace.
_FAULT = np.dtype(np.int64)


@dataclass(frozen=True, eq=False)
class SizedSegment:
    """A segment for given sizes. Its arena holds the workspace, the faults' words and the slots."""

    launchers: list[Sized]
    faults_offset: int
    offsets: dict[Value, int]
    arena_bytes: int
    shapes: list[tuple[int, ...]]
    symbols: Mapping[str, int]


class _Recent(Generic[T]):
    """The values that were last asked for, for any thread."""

    def __init__(self) -> None:
        self._values: dict[Hashable, T] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key in self._values:
                self._values[key] = self._values.pop(key)
            return self._values.get(key)

    def put(self, key: Hashable, value: T) -> None:
        with self._lock:
            self._values[key] = value
            if len(self._values) > _MOST_KEPT:
                del self._values[next(iter(self._values))]


class Constants:
    """The device's copies of static buffers. One lasts as long as a runner needs it."""

    def __init__(self, device: Device, data: Mapping[Value, Any]) -> None:
        self._device, self._data = device, data
        self._copies: WeakValueDictionary[Hashable, Allocation] = WeakValueDictionary()

    def __getitem__(self, value: Value) -> Allocation:
        data = self._data[value]
        if isinstance(data, CudaTensor):
            return data._memory
        key = data.ctypes.data, data.shape, data.strides, data.dtype
        if (memory := self._copies.get(key)) is None:
            memory = self._copies[key] = upload(self._device, data)._memory
            memory.owner = data  # So that no other array can come to have this key.
        return memory


class SegmentRunner:
    def __init__(
        self,
        segment: Segment,
        launchers: Sequence[Launcher],
        kernels: Kernels,
        constants: Constants,
    ) -> None:
        self.segment = segment
        self._launchers, self._kernels, self._device = launchers, kernels, kernels.device
        self._constants = constants
        self._fault_bytes = (
            len(launchers) * _FAULT.itemsize * any(launcher.can_fault for launcher in launchers)
        )
        self._calls, self._seen = _Recent[SizedSegment](), _Recent[bool]()
        self._graphs = _Recent[Callable[[int], None]]()
        self._streams: set[Stream] = set()

    @functools.cached_property
    def statics(self) -> dict[Value, Allocation]:
        """The constants that the segment reads, and what has been prepared from them."""
        return {value: self._constants[value] for value in self.segment.statics}

    def __call__(self, inputs: Sequence[CudaTensor], symbols: Mapping[str, int]) -> list[Any]:
        call, stream = self._call_for(symbols), current_stream.get()
        arena, outputs = self._allocate(call, inputs, stream)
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
        arena = Allocation.allocate(device, call.arena_bytes, stream)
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
        arena, outputs = self._allocate(call, inputs, stream)
        launches = self._launches(call, self._addresses(arena, inputs, outputs), stream.handle)
        seconds = self._device.time(launches, stream.handle)
        self._check(call, arena)
        return outputs, seconds

    def _allocate(
        self, call: SizedSegment, inputs: Sequence[CudaTensor], stream: Stream
    ) -> tuple[Allocation, list[CudaTensor]]:
        # The arena goes first, as the outputs may stay with the caller and so move.
        arena, ties = Allocation.allocate(self._device, call.arena_bytes, stream), self.segment.ties
        return arena, [
            inputs[ties[at]]
            if at in ties
            else CudaTensor._empty(self._device, shape, buffer.type.element_type.dtype)
            for at, (shape, buffer) in enumerate(
                zip(call.shapes, self.segment.outputs, strict=True)
            )
        ]

    def _addresses(
        self, arena: Allocation, inputs: Sequence[CudaTensor], outputs: Sequence[CudaTensor]
    ) -> tuple[int, ...]:
        """Those of a call's own memory, all of which is made ready for the arena's stream."""
        stream = arena.home
        if stream not in self._streams:
            for memory in self.statics.values():
                memory.use_on(stream)
            self._streams.add(stream)
        _use_on(stream, inputs, outputs)
        return arena.address, *[tensor._memory.address for tensor in (*inputs, *outputs)]

    def _enqueue(self, call: SizedSegment, addresses: Sequence[int], stream: int) -> None:
        for launch in self._launches(call, addresses, stream):
            launch(stream)

    def _launches(
        self, call: SizedSegment, addresses: Sequence[int], stream: int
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
                launcher.enqueue,
                [placed[buffer] for buffer in (*launch.inputs, *launch.outputs)],
                arena,
                faults + at * _FAULT.itemsize,
            )
            for at, (launch, launcher) in enumerate(
                zip(self.segment.launches, call.launchers, strict=True)
            )
        ]

    def _check(self, call: SizedSegment, arena: Allocation) -> None:
        """Waits for a segment that checks indices. What ran after a fault was checked as well."""
        if not self._fault_bytes:
            return
        codes, stream = np.empty(len(self._launchers), _FAULT), arena.home.handle
        faults = arena.address + call.faults_offset
        self._device.copy(codes.ctypes.data, faults, codes.nbytes, stream)
        self._device.synchronize(stream)
        for at in np.flatnonzero(codes):
            raise self.segment.launches[at].fault(int(codes[at]), call.symbols)

    def _call_for(self, symbols: Mapping[str, int]) -> SizedSegment:
        key = tuple(symbols.items())
        if (call := self._calls.get(key)) is None:
            self._calls.put(key, call := self._prepare(symbols))
        return call

    def _prepare(self, symbols: Mapping[str, int]) -> SizedSegment:
        segment = self.segment
        for guard in segment.guards:
            guard.check(symbols)
        launchers = [launcher.sized(self._kernels, symbols) for launcher in self._launchers]
        faults_offset = _aligned(
            max((launcher.workspace_bytes for launcher in launchers), default=0)
        )
        offsets, end = {}, faults_offset + _aligned(self._fault_bytes)
        for slot in segment.slots:
            offsets.update(dict.fromkeys(slot, end))
            end += _aligned(max(sizes.evaluate(byte_count(b.type), symbols) for b in slot))
        shapes = [tuple(sizes.evaluate(n, symbols) for n in b.type.shape) for b in segment.outputs]
        return SizedSegment(launchers, faults_offset, offsets, end, shapes, dict(symbols))


def _use_on(stream: Stream, inputs: Sequence[CudaTensor], outputs: Sequence[CudaTensor]) -> None:
    for tensor in inputs:
        tensor._memory.use_on(stream)
    for tensor in outputs:
        tensor._memory.use_on(stream, writes=True)


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
