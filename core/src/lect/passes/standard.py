"""The passes that rewrites make up, and the list of all that work on any dialect."""

from __future__ import annotations

import functools
from itertools import takewhile
from typing import ClassVar

from lect.conversion.driver import convert, illegal_ops
from lect.ir.context import IrContext
from lect.passes.base import Pass
from lect.passes.cleanup import DeadCode, Fold, Normalize
from lect.passes.cse import CommonSubexpressions
from lect.passes.decompose import Decompose
from lect.passes.inline import Inline
from lect.program import Program
from lect.rewriting.driver import Driver
from lect.rewriting.folding import Folder
from lect.rewriting.matching import Matcher
from lect.rewriting.phases import PHASES
from lect.rewriting.rules import Rewrite

# Each round is linear in the program and leaves it valid, so stopping early is safe.
_MAX_ROUNDS = 16


class RewritePass(Pass):
    """Applies the rewrites that have this pass's name as their phase, until none applies."""

    cleanup: ClassVar[tuple[Pass, ...]] = ()
    """What runs before each round."""

    def run(self, program: Program, target: str | None) -> bool:
        rewrites = _rewrites_of({self.name}, program.ir_context, target)
        driver, changed = Driver(program, rewrites), False
        for _ in range(_MAX_ROUNDS):
            for step in self.cleanup:
                changed |= step.run(program, target)
            if not driver.sweep():
                break
            changed = True
        return changed


def _rewrites_of(phases: set[str], ctx: IrContext, target: str | None) -> list[Rewrite]:
    targets = (None, *ctx.families(target))
    return [
        rewrite
        for dialect in ctx.dialect_classes()
        for rewrite in dialect.rewrites
        if phases.intersection(rewrite.options.phases) and rewrite.options.target in targets
    ]


class Convert(Pass):
    """Converts the types and ops that dialects have conversions for, after this phase's rewrites.

    For a target that optimises, ops that are about to go first get their folders and the rewrites
    of the later phases, which would otherwise never see them.
    """

    name = "convert"

    def run(self, program: Program, target: str | None) -> bool:
        ctx = program.ir_context
        own = _rewrites_of({self.name}, ctx, target)
        optimizes = target is not None and ctx.targets[target].optimizes

        def rewrite(program: Program) -> bool:
            ops = illegal_ops(program) if optimizes else []
            kinds, matcher = {op.kind: op for op in ops}.values(), Matcher(ctx)
            later = _rewrites_of(set(PHASES), ctx, target) if ops else []
            due = [r for r in later if any(r.starts_at(op, matcher) for op in kinds)]
            return Folder(program).sweep(ops) | Driver(program, {*own, *due}).sweep()

        def simplify(program: Program) -> bool:
            rounds = takewhile(lambda _: rewrite(program), range(_MAX_ROUNDS))
            return bool(list(rounds))

        return simplify(program) | convert(program, target, simplify)


class _Phase(RewritePass):
    cleanup = (Fold(), CommonSubexpressions(), DeadCode())

    def steps(self, ctx: IrContext) -> list[Pass]:
        """Its passes by priority, with its rewrites ahead of priority 0, and again at the end."""
        steps = super().steps(ctx)
        return steps if steps[-1] is self else [*steps, self]


class Canonicalize(_Phase):
    """Brings a program to its simplest form: rewrites and passes of this phase, and cleanup."""

    name = "canonicalize"

    def run(self, program: Program, target: str | None) -> bool:
        return Normalize().run(program, target) | super().run(program, target)


class Optimize(_Phase):
    """Makes a program faster: rewrites and passes of this phase, and cleanup."""

    name = "optimize"


STANDARD_PASSES: list[type[Pass]] = [
    Canonicalize,
    CommonSubexpressions,
    Convert,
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
