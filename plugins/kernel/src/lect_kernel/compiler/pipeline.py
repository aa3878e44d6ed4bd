"""The passes between `optimize` and a target's code generator, and their order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import lect
from lect import LectError
from lect_kernel.compiler.backend import Backend
from lect_kernel.compiler.bufferize.accessors import KernelCode, Plan
from lect_kernel.compiler.bufferize.in_place import insert_copies
from lect_kernel.compiler.bufferize.segments import bufferize
from lect_kernel.compiler.fuse.outlining import fuse
from lect_kernel.compiler.lower.lowering import lower
from lect_kernel.compiler.schedule.scheduling import schedule


def make_plan(program: lect.Program, backend: Backend) -> Plan:
    """Takes a copy of an optimised program through every stage, with plugins' passes between."""
    codes: dict[str, KernelCode] = {}

    def prepare(function: lect.Operation) -> None:
        if not has_others:  # Those may yet change the kernel.
            code = codes[function.attribute("sym_name")] = KernelCode(function)
            backend.prepare(code)

    passes = [each().using(backend, prepare) for each in LOWERING_PASSES]
    has_others = any(len(each.steps(program.ir_context)) > 1 for each in passes)
    lowered, timer = program.clone(), lect.PassTimer(logs=True)
    lect.apply_passes(lowered, passes, target=backend.name, instruments=[timer], verify=has_others)
    return Plan(lowered, program, codes)


@runtime_checkable
class _HasBackend(Protocol):
    def backend(self, options: lect.CompileOptions) -> Backend: ...


class _TargetPass(lect.Pass):
    """Asks the target for its backend, unless it has been given one."""

    def __post_init__(self) -> None:  # Annotated in the class, these would be options.
        self._backend: Backend | None = None
        self._on_scheduled: Callable[[lect.Operation], None] | None = None

    def using(
        self, backend: Backend, on_scheduled: Callable[[lect.Operation], None]
    ) -> _TargetPass:
        """`on_scheduled` is called with each function as soon as it is a `kernel.parallel`."""
        self._backend, self._on_scheduled = backend, on_scheduled
        return self

    def backend(self, program: lect.Program, name: str | None, precision: str = "full") -> Backend:
        if self._backend is not None:
            return self._backend
        if name is None:
            raise LectError("it needs a target")
        target = program.ir_context.find_target(name)
        if not isinstance(target, _HasBackend):
            raise LectError(f"the target {name!r} does not compile kernels")
        return target.backend(lect.CompileOptions(precision))


class Lower(_TargetPass):
    """Replaces ops with the target's kernels, or with their bodies, down to formulas."""

    precision: str = "full"

    def run(self, program: lect.Program, target: str | None) -> bool:
        backend = self.backend(program, target, self.precision)
        lower(program, backend.name, backend.machine)
        return True


class Fuse(_TargetPass):
    """Merges lowered formulas and loop kernels into the kernels that will be launched."""

    def run(self, program: lect.Program, target: str | None) -> bool:
        fuse(program, self._on_scheduled)
        insert_copies(program)
        return True


class Schedule(_TargetPass):
    """Gives fused formulas the target's loops, vectors and tasks."""

    def run(self, program: lect.Program, target: str | None) -> bool:
        schedule(program, self.backend(program, target).schedule, self._on_scheduled)
        return True


class Bufferize(_TargetPass):
    """Turns scheduled kernels into a plan of buffers, guards and launches."""

    def run(self, program: lect.Program, target: str | None) -> bool:
        bufferize(program)
        return True


LOWERING_PASSES = Lower, Fuse, Schedule, Bufferize
