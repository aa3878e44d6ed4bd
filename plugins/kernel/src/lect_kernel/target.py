"""The base of targets that compile kernels. The compiler is imported when it is first used."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import lect

if TYPE_CHECKING:
    from lect_kernel.compiler.backend import Backend


class KernelTarget(lect.Target):
    """A target that lowers, fuses, schedules and bufferizes, and has a backend for the rest."""

    detaches_weights = True

    @abstractmethod
    def backend(self, options: lect.CompileOptions) -> Backend:
        """A backend of this target's name, for one compilation."""

    def lowering_passes(self) -> Sequence[type[lect.Pass]]:
        from lect_kernel.compiler.pipeline import LOWERING_PASSES

        return LOWERING_PASSES

    def compile(self, program: lect.Program, options: lect.CompileOptions) -> lect.Executable:
        from lect_kernel.runtime.executable import PlanExecutable

        return PlanExecutable(program, self.backend(options))

    def steps(self, program: lect.Program, options: lect.CompileOptions) -> Sequence[lect.Step]:
        from lect_kernel.compiler.bufferize.bodies import Body
        from lect_kernel.compiler.pipeline import make_plan
        from lect_kernel.runtime.inspection import Inspection

        plan = make_plan(program, backend := self.backend(options))
        return Inspection(plan, Body.of(plan, plan.program.main.block), backend).steps
