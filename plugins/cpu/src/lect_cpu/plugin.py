"""The hooks of the cpu plugin. LLVM is loaded only when something is compiled."""

from __future__ import annotations

import lect

LECT_API = 1
LECT_REQUIRES = ["kernel"]


class CpuTarget(lect.Target):
    name = "cpu"
    priority = 100
    detaches_weights = True

    def compile(self, program: lect.Program, options: lect.CompileOptions) -> lect.Executable:
        from lect_cpu.backend import CpuBackend
        from lect_cpu.executable import CpuExecutable

        return CpuExecutable(program, CpuBackend(options))


@lect.hookimpl
def lect_targets() -> list[lect.Target]:
    return [CpuTarget()]
