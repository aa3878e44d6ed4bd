"""The passes that work on any dialect."""

from __future__ import annotations

from lect.ir.builder import Builder
from lect.ir.interfaces import CallLike, Pure
from lect.ir.program import Program
from lect.passes.base import Pass


class DeadCode(Pass):
    """Removes pure ops whose results are not used."""

    name = "dce"

    def run(self, program: Program, target: str | None) -> bool:
        changed = False
        for op in list(program.walk())[::-1]:
            if op.has(Pure) and not any(result.is_used for result in op.results):
                op.erase()
                changed = True
        return changed


class Inline(Pass):
    """Replaces calls with the functions that they call."""

    name = "inline"

    def run(self, program: Program, target: str | None) -> bool:
        functions, changed = program.functions, False
        for op in list(program.main.subject.walk()):
            if call := op.interface(CallLike):
                op.replace_with(Builder.at(op).inline(functions[call.callee].block, op.operands))
                changed = True
        return changed


class Decompose(Pass):
    """Replaces ops with their bodies until only primitives remain."""

    name = "decompose"

    def run(self, program: Program, target: str | None) -> bool:
        pending, changed = list(program.walk()), False
        while pending:
            op = pending.pop()
            if op.definition and not op.regions:
                instance = op.definition.instance(op)
                if not instance.is_primitive:
                    pending += instance.inline(op)
                    changed = True
        return changed


class Canonicalize(DeadCode):
    name = "canonicalize"


class Optimize(DeadCode):
    name = "optimize"


STANDARD_PASSES = [DeadCode, Inline, Decompose, Canonicalize, Optimize]
