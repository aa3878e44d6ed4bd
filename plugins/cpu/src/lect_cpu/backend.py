"""The CPU as a backend of the kernel compiler: schedule, compile, cache and load."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import lect
from lect_cpu import jit
from lect_cpu.codegen import generate
from lect_cpu.linking import link
from lect_cpu.processor import Processor, default_threads
from lect_cpu.runtime import runtime
from lect_cpu.segment import SegmentRunner
from lect_cpu.subplan import BytecodeRunner
from lect_cpu.version import GENERATOR_VERSION
from lect_cpu.work_queue import WorkQueue
from lect_kernel.experimental import Machine
from lect_kernel.targets import (
    Backend,
    Body,
    Grid,
    KernelCode,
    KernelLaunch,
    Runner,
    Segment,
    Stage,
    SubplanRunner,
    cached,
    default_schedule,
    fetch,
)

# In cycles. Optimising any kernel takes about 30 million, which a setup's small ones never repay.
_LITTLE_WORK = 100_000


class CpuBackend(Backend):
    def __init__(
        self, options: lect.CompileOptions, processor: Processor | None = None, name: str = "cpu"
    ) -> None:
        self.name = name
        self.processor = processor = processor or Processor.current()
        self.threads = options.threads or default_threads()
        self.machine = Machine(
            processor.vector_bytes,
            processor.vector_registers,
            processor.l1_bytes,
            processor.l2_bytes,
            processor.features,
            options.precision,
            check_bounds=options.check_bounds,
        )
        self._fingerprint = jit.fingerprint(processor)
        self._queue: WorkQueue | None = None
        self._objects: dict[tuple[str, bool], Callable[[], bytes]] = {}

    def schedule(self, stages: Sequence[Stage], memories: dict[lect.Value, Any]) -> Grid:
        return default_schedule(stages, memories, self.machine)

    def source(self, code: KernelCode) -> str:
        """The kernel as LLVM IR."""
        return generate(code, code.name, self.processor)

    def listings(self, launch: KernelLaunch) -> dict[str, str]:
        source = self.source(launch.code)
        key = ["assembly", source, *self._fingerprint]
        assembly = cached(key, lambda: jit.assembly(source, self.processor).encode())
        return super().listings(launch) | {"LLVM IR": source, "Assembly": assembly.decode()}

    def profile(
        self, runner: Runner, inputs: Sequence[Any], symbols: Mapping[str, int]
    ) -> tuple[Sequence[Any], Sequence[float]]:
        assert isinstance(runner, SegmentRunner)
        return runner.profile(inputs, symbols)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Inside this, other threads compile each kernel as soon as the passes have finished it."""
        if self._queue:
            yield
            return
        try:
            with WorkQueue(self.threads) as self._queue:
                if self.threads > 1:
                    self._queue.submit(runtime)
                yield
        finally:
            self._queue, self._objects = None, {}

    def prepare(self, code: KernelCode) -> None:
        # Only the whole plan tells whether a small kernel is worth optimising.
        if self._queue and self.threads > 1 and not _is_little(code.work):
            self._start(code, optimizes=True)

    def object_codes(self, codes: Sequence[KernelCode], cold: Container[str] = ()) -> list[bytes]:
        """The object code of each kernel, from the cache or else compiled on all threads.

        The kernels whose names are in `cold` are not optimised.
        """
        with self.compiling():
            started = [self._start(code, optimizes=code.name not in cold) for code in codes]
            return [wait() for wait in started]

    def _start(self, code: KernelCode, optimizes: bool) -> Callable[[], bytes]:
        """Gives a function that waits for the kernel's object code."""
        assert self._queue is not None
        if (variant := (code.name, optimizes)) not in self._objects:
            key = [*map(str, variant), GENERATOR_VERSION, *self._fingerprint]
            if (stored := fetch(key)) is not None:
                self._objects[variant] = lambda: stored
            else:
                job = partial(jit.compile_object, self.source(code), self.processor, optimizes)
                self._objects[variant] = partial(cached, key, self._queue.submit(job))
        return self._objects[variant]

    def load(self, segments: Sequence[Segment], data: Mapping[lect.Value, Any]) -> list[Runner]:
        names = {launch.code: launch.code.name for s in segments for launch in s.launches}
        distinct = {name: code for code, name in names.items()}
        objects = self.object_codes(list(distinct.values()), _cold_kernels(segments))
        library = jit.load(objects, list(distinct)) if objects else None
        addresses = {code: library[name] for code, name in names.items()} if library else {}
        return [SegmentRunner(s, data, addresses, library, self.threads) for s in segments]

    def link(
        self,
        subplan: Body,
        symbols: Collection[str],
        runners: Mapping[Segment, Runner],
        data: Mapping[lect.Value, Any],
    ) -> SubplanRunner | None:
        own = {s: runner for s, runner in runners.items() if isinstance(runner, SegmentRunner)}
        if len(own) < len(runners):  # A subclass runs segments in its own way.
            return None
        return BytecodeRunner(link(subplan, symbols, own, data), self.threads, own)


def _cold_kernels(segments: Sequence[Segment]) -> set[str]:
    """The names of the kernels that only setups launch, for little work in all."""
    work: defaultdict[str, lect.Size] = defaultdict(int)
    for launch in (launch for s in segments if s.is_setup for launch in s.launches):
        work[launch.code.name] += launch.code.work
    called = {launch.code.name for s in segments if not s.is_setup for launch in s.launches}
    return {name for name, total in work.items() if _is_little(total)} - called


def _is_little(work: lect.Size) -> bool:
    return isinstance(work, int) and 0 < work <= _LITTLE_WORK
