"""Compiles a plan for a library. Its setups run here, and nothing else is loaded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import lect
from lect_cpu.backend import CpuBackend
from lect_cpu.processor import Processor
from lect_cpu.segment import SegmentRunner
from lect_kernel.targets import KernelCode, Runner, Segment, ops


class LibraryBackend(CpuBackend):
    """In the tables of launches, a kernel's address is its position in `kernels`."""

    host_step_refusal = "has only a NumPy kernel, and a library runs without Python"

    def __init__(self, options: lect.CompileOptions, processor: Processor) -> None:
        super().__init__(options, processor)
        self.kernels: dict[str, KernelCode] = {}
        host = Processor.host()
        is_foreign = processor.triple != host.triple or not processor.features <= host.features
        self.machine = replace(self.machine, is_foreign=is_foreign)
        self._host = CpuBackend(options, host if is_foreign else processor)

    def load(self, segments: Sequence[Segment], data: Mapping[lect.Value, Any]) -> list[Runner]:
        setups = [segment for segment in segments if segment.is_setup]
        for launch in (launch for setup in setups for launch in setup.launches):
            if self.machine.is_foreign and any(
                op.definition is ops.intrinsic for op in launch.code.ops
            ):
                message = "prepares constants with instructions that this processor may lack"
                raise launch.sources[0].error(f"{message}; build it on that one", lect.LectError)
        runners = dict(zip(setups, self._host.load(setups, data), strict=True))
        codes = [launch.code for s in segments if not s.is_setup for launch in s.launches]
        self.kernels |= {code.name: code for code in codes}
        positions = {name: at for at, name in enumerate(self.kernels)}
        addresses = {code: positions[code.name] for code in codes}
        return [
            runners[s] if s.is_setup else SegmentRunner(s, data, addresses, None, self.threads)
            for s in segments
        ]
