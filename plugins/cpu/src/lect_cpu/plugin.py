"""The hooks of the cpu plugin. LLVM is loaded only when something is compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import lect
import lect_kernel

if TYPE_CHECKING:
    from lect_cpu.backend import CpuBackend

LECT_API = 1
LECT_CACHEABLE = True
LECT_REQUIRES = ["kernel"]


class CpuTarget(lect_kernel.KernelTarget):
    name = "cpu"
    families = ("cpu", "simd", "generic")
    priority = 100
    library_ending = ".so"

    def backend(self, options: lect.CompileOptions) -> CpuBackend:
        from lect_cpu.backend import CpuBackend

        return CpuBackend(options, name=self.name)

    def compile_original(
        self,
        program: lect.Program,
        options: lect.CompileOptions,
        optimize: Callable[[], lect.Program],
    ) -> lect.Executable:
        if type(self) is not CpuTarget:  # A subclass may compile or schedule in a way of its own.
            return super().compile_original(program, options, optimize)
        from lect_cpu.executable import CpuExecutable
        from lect_kernel.targets import with_cached_plan

        backend = self.backend(options)
        with backend.compiling():
            return with_cached_plan(program, optimize, backend, lambda p: CpuExecutable(p, backend))

    def compile(self, program: lect.Program, options: lect.CompileOptions) -> lect.Executable:
        from lect_cpu.executable import CpuExecutable

        return CpuExecutable(program, self.backend(options))

    def build(
        self, programs: Sequence[lect.Program], path: Path, options: lect.CompileOptions
    ) -> list[Path]:
        from lect_cpu.library.building import build

        for name in options.extra.keys() - {"cpu"}:
            raise lect.LectError(f"building has no option {name!r}")
        return build(programs, path, options, options.extra.get("cpu"))

    def load_executable(
        self, path: Path, ctx: lect.IrContext, threads: int | None
    ) -> lect.Executable:
        from lect_cpu.library.loading import LibraryExecutable

        return LibraryExecutable(path, ctx, threads)


@lect.hookimpl
def lect_targets() -> list[lect.Target]:
    return [CpuTarget()]
