"""The passes that rewrites make up, and the list of all that work on any dialect."""

from __future__ import annotations

import functools
from typing import ClassVar

from lect.ir.context import IrContext
from lect.passes.base import Pass
from lect.passes.cleanup import DeadCode, Fold
from lect.passes.cse import CommonSubexpressions
from lect.passes.decompose import Decompose
from lect.passes.inline import Inline
from lect.program import Program
from lect.rewriting.driver import Driver

# Each round is linear in the program and leaves it valid, so stopping early is safe.
_MAX_ROUNDS = 16


class RewritePass(Pass):
    """Applies the rewrites that have this pass's name as their phase, until none applies."""

    cleanup: ClassVar[tuple[Pass, ...]] = ()
    """What runs before each round."""

    def run(self, program: Program, target: str | None) -> bool:
        targets = (None, *program.ir_context.families(target))
        rewrites = [
            rewrite
            for dialect in program.ir_context.dialect_classes()
            for rewrite in dialect.rewrites
            if self.name in rewrite.options.phases and rewrite.options.target in targets
        ]
        driver, changed = Driver(program, rewrites), False
        for _ in range(_MAX_ROUNDS):
            for step in self.cleanup:
                changed |= step.run(program, target)
            if not driver.sweep():
                break
            changed = True
        return changed


class _Phase(RewritePass):
    cleanup = (Fold(), CommonSubexpressions(), DeadCode())

    def steps(self, ctx: IrContext) -> list[Pass]:
        """Its passes by priority, with its rewrites ahead of priority 0, and again at the end."""
        steps = super().steps(ctx)
        return steps if steps[-1] is self else [*steps, self]


class Canonicalize(_Phase):
    """Brings a program to its simplest form: rewrites and passes of this phase, and cleanup."""

    name = "canonicalize"


class Optimize(_Phase):
    """Makes a program faster: rewrites and passes of this phase, and cleanup."""

    name = "optimize"


STANDARD_PASSES: list[type[Pass]] = [
    Canonicalize,
    CommonSubexpressions,
    DeadCode,
    Decompose,
    Fold,
    Inline,
    Optimize,
]


def load_passes(ctx: IrContext) -> dict[str, type[Pass]]:
    """The registry behind `ctx.passes`: the standard passes, and those of plugins."""
    return ctx.plugins.table("lect_passes", {p.name: p for p in STANDARD_PASSES})


def available_passes(ctx: IrContext) -> dict[str, type[Pass]]:
    """Every pass by name: the standard ones, and those of plugins, of rewrites and of targets."""
    groups: dict[str, list[str]] = {}
    for rewrite in (r for dialect in ctx.dialect_classes() for r in dialect.rewrites):
        for phase in set(rewrite.options.phases) - ctx.passes.keys():
            groups.setdefault(phase, []).append(rewrite.name)
    made = {name: _pass_of(name, frozenset(members)) for name, members in groups.items()}
    # A target runs its own passes whatever their names stand for, so those yield to a plugin's.
    lowering = {p.name: p for target in ctx.targets.values() for p in target.lowering_passes()}
    return dict(sorted({**lowering, **made, **ctx.passes}.items()))


@functools.lru_cache(maxsize=256)  # Making a class takes longer than many a pass does.
def _pass_of(name: str, rewrites: frozenset[str]) -> type[Pass]:
    summary = f"Applies the rewrites {', '.join(sorted(rewrites))}."
    return type(name, (RewritePass,), {"name": name, "__doc__": summary})
