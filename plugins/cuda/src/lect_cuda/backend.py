"""A GPU as a backend of the kernel compiler."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import lect
from lect_cuda import handwritten
from lect_cuda.codegen import prelude
from lect_cuda.devices import Device
from lect_cuda.geometry import BLOCK, PACKET_BYTES
from lect_cuda.launchers import Generated, Handwritten, Kernels, Launcher, Multiplication
from lect_cuda.schedule import schedule
from lect_cuda.segment import Constants, SegmentRunner
from lect_cuda.tensor import CudaTensor, copied, resized, stacked, upload
from lect_kernel import targets as kt
from lect_kernel.experimental import Machine

_REFUSAL = (
    "has only a kernel that runs on the host. To have it run there, compile with "
    "allow_host_steps=True or set LECT_ALLOW_HOST_STEPS=1"
)


class CudaBackend(kt.Backend):
    """Without a device it can plan, and no more."""

    name = "cuda"
    routines = ("gemm", handwritten.ROUTINE)
    device: Device

    def __init__(self, options: lect.CompileOptions, device: Device | None = None) -> None:
        if device is not None:
            self.device = device
        # As one thread sees it. The caches are those of an A100.
        self.machine = Machine(
            PACKET_BYTES,
            32,
            128 << 10,
            40 << 20,
            frozenset(),
            options.precision,
            BLOCK,
            options.check_bounds,
        )
        by_default = os.environ.get("LECT_ALLOW_HOST_STEPS") == "1"
        if not options.extra.get("allow_host_steps", by_default):
            self.host_step_refusal = _REFUSAL
        self._launchers: dict[kt.KernelCode, Launcher] = {}

    def schedule(self, stages: Sequence[kt.Stage], memories: dict[lect.Value, Any]) -> kt.Grid:
        return schedule(stages, memories)

    def launcher(self, launch: kt.KernelLaunch) -> Launcher:
        code = launch.code
        if code not in self._launchers:
            if code.routine is None:
                self._launchers[code] = Generated(code)
            elif code.routine.name == handwritten.ROUTINE:
                self._launchers[code] = Handwritten(launch)
            else:
                self._launchers[code] = Multiplication(
                    launch, self.machine.precision in ("bf16", "f16")
                )
        return self._launchers[code]

    def load(
        self, segments: Sequence[kt.Segment], data: Mapping[lect.Value, Any]
    ) -> list[kt.Runner]:
        launchers = [[self.launcher(launch) for launch in segment.launches] for segment in segments]
        kernels = Kernels(self.device)
        kernels.load(
            [launcher.source for each in launchers for launcher in each if launcher.source]
        )
        constants = Constants(self.device, data)
        return [
            SegmentRunner(segment, each, kernels, constants)
            for segment, each in zip(segments, launchers, strict=True)
        ]

    def listings(self, launch: kt.KernelLaunch) -> dict[str, str]:
        source = self.launcher(launch).source
        return super().listings(launch) | ({"CUDA C": source.text} if source else {})

    def profile(
        self, runner: kt.Runner, inputs: Sequence[Any], symbols: Mapping[str, int]
    ) -> tuple[Sequence[Any], Sequence[float]]:
        assert isinstance(runner, SegmentRunner)
        return runner.profile(inputs, symbols)

    def to_device(self, array: np.ndarray[Any, Any]) -> CudaTensor:
        return upload(self.device, array)

    def to_host(self, tensor: CudaTensor) -> np.ndarray[Any, Any]:
        return tensor.numpy()

    def copy(self, tensor: CudaTensor) -> CudaTensor:
        return copied(tensor)

    def resized(self, tensor: CudaTensor, axis: int, extent: int, kept: int) -> CudaTensor:
        return resized(tensor, axis, extent, kept)

    def stack(self, tensors: Sequence[CudaTensor]) -> CudaTensor:
        return stacked(tensors)


def sources(program: lect.Program, precision: str = "full") -> dict[str, str]:
    """The CUDA C of each kernel of a program, by its name. This needs no GPU."""
    working = program.clone()
    lect.apply_passes(working, ["inline", "canonicalize", "optimize"], target=CudaBackend.name)
    backend = CudaBackend(lect.CompileOptions(precision))
    launches = kt.make_plan(working, backend).launches
    found = [source for launch in launches if (source := backend.launcher(launch).source)]
    return {s.name: prelude() + "\n" + s.text if s.generated else s.text for s in found}
