"""Runs passes by name."""

from __future__ import annotations

from collections.abc import Sequence

from lect.errors import LectError, suggestion
from lect.ir.program import Program
from lect.passes.base import Pass


def apply_passes(
    program: Program,
    passes: Sequence[str | Pass],
    *,
    fetch: Sequence[str] | None = None,
    target: str | None = None,
) -> bool:
    """Runs passes on a program, in place. `fetch` names the values that become its outputs."""
    known = program.ir_context.passes
    for name in passes:
        if isinstance(name, str) and name not in known:
            raise LectError(f"unknown pass {name!r}{suggestion(name, known)}")
    if fetch is not None:
        program.set_outputs(program.values(fetch), fetch)
    resolved = [known[p]() if isinstance(p, str) else p for p in passes]
    return any([p.run(program, target) for p in resolved])  # noqa: C419
