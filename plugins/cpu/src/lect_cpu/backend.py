"""The CPU as a backend of the kernel compiler: schedule, compile, cache and load."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import lect
from lect_cpu import jit
from lect_cpu.codegen import generate
from lect_cpu.processor import Processor, default_threads
from lect_cpu.schedule import schedule
from lect_cpu.segment import SegmentRunner
from lect_kernel.experimental import Machine
from lect_kernel.targets import (
    Backend,
    Grid,
    KernelCode,
    KernelLaunch,
    Runner,
    Segment,
    Stage,
    cached,
    cached_together,
)


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, options: lect.CompileOptions, processor: Processor | None = None) -> None:
        self.processor = processor = processor or Processor.current()
        self.threads = options.threads or default_threads()
        self.machine = Machine(
            processor.vector_bytes,
            processor.vector_registers,
            processor.l1_bytes,
            processor.l2_bytes,
            processor.features,
            options.precision,
        )

    def schedule(self, stages: Sequence[Stage], memories: dict[lect.Value, Any]) -> Grid:
        return schedule(stages, memories, self.machine)

    def source(self, code: KernelCode) -> str:
        """The kernel as LLVM IR."""
        return generate(code, code.name, self.processor)

    def listings(self, launch: KernelLaunch) -> dict[str, str]:
        source = self.source(launch.code)
        key = ["assembly", source, *jit.fingerprint(self.processor)]
        assembly = cached(key, lambda: jit.assembly(source, self.processor).encode())
        return super().listings(launch) | {"LLVM IR": source, "Assembly": assembly.decode()}

    def profile(
        self, runner: Runner, inputs: Sequence[Any], symbols: Mapping[str, int]
    ) -> tuple[Sequence[Any], Sequence[float]]:
        assert isinstance(runner, SegmentRunner)
        return runner.profile(inputs, symbols)

    def object_codes(self, codes: Sequence[KernelCode]) -> list[bytes]:
        """The object code of each kernel, from the cache or else compiled on all threads."""

        def build(missing: list[int]) -> list[bytes]:
            generators = [functools.partial(self.source, codes[at]) for at in missing]
            return jit.compile_objects(generators, self.processor, self.threads)

        versions = _generator_version(), *jit.fingerprint(self.processor)
        return cached_together([[code.name, *versions] for code in codes], build)

    def load(self, segments: Sequence[Segment], data: Mapping[lect.Value, Any]) -> list[Runner]:
        names = {launch.code: launch.code.name for s in segments for launch in s.launches}
        distinct = {name: code for code, name in names.items()}
        objects = self.object_codes(list(distinct.values()))
        library = jit.load(objects, list(distinct)) if objects else None
        addresses = {code: library[name] for code, name in names.items()} if library else {}
        return [SegmentRunner(s, data, addresses, library, self.threads) for s in segments]


@functools.cache
def _generator_version() -> str:
    """A digest of this package, so that no change to it can meet a stale entry of the cache."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
