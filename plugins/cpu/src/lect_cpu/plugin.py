"""The hooks of the cpu plugin. LLVM is loaded only when something is compiled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import lect

if TYPE_CHECKING:
    from lect_cpu.backend import CpuBackend

LECT_API = 1
LECT_REQUIRES = ["kernel"]


class CpuTarget(lect.Target):
    name = "cpu"
    families = ("cpu", "simd", "generic")
    priority = 100
    detaches_weights = True

    def lowering_passes(self) -> Sequence[type[lect.Pass]]:
        from lect_kernel.targets import LOWERING_PASSES

        return LOWERING_PASSES

    def backend(self, options: lect.CompileOptions) -> CpuBackend:
        from lect_cpu.backend import CpuBackend

        return CpuBackend(options)

    def compile(self, program: lect.Program, options: lect.CompileOptions) -> lect.Executable:
        from lect_cpu.executable import CpuExecutable

        return CpuExecutable(program, self.backend(options))


@lect.hookimpl
def lect_targets() -> list[lect.Target]:
    return [CpuTarget()]
