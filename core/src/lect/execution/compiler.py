"""`lect.compile`: from a program to an executable."""

from __future__ import annotations

from typing import Any

from lect.context import IrContext
from lect.errors import LectError, suggestion
from lect.execution.executable import Executable
from lect.execution.target import CompileOptions, Target
from lect.ir.program import Program
from lect.passes.manager import apply_passes


def find_target(ctx: IrContext, name: str | None) -> Target:
    if name is None:
        ranked = sorted(ctx.targets.values(), key=lambda target: (-target.priority, target.name))
        return next(target for target in ranked if target.is_available())
    if name not in ctx.targets:
        hint = suggestion(name, ctx.targets) or f"; installed: {', '.join(sorted(ctx.targets))}"
        raise LectError(f"unknown target {name!r}{hint}")
    return ctx.targets[name]


def compile(
    program: Program,
    target: str | None = None,
    precision: str = "full",
    threads: int | None = None,
    **extra: Any,
) -> Executable:
    """Compiles a program, which is left as it is. One executable serves every dynamic size."""
    if not isinstance(program, Program):
        raise LectError(f"compile takes a Program, not {type(program).__name__}; see lect.trace")
    chosen = find_target(program.ir_context, target)
    options = CompileOptions(precision, threads, extra)
    for name in extra:
        if name not in chosen.extra_options:
            raise LectError(f"the target {chosen.name!r} has no option {name!r}")
    program.verify()
    working = program.clone()
    if chosen.optimizes:
        apply_passes(working, ["inline", "canonicalize", "optimize"], target=chosen.name)
    return chosen.compile(working, options)
