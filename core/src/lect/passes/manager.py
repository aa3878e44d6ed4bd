"""Runs a pipeline of passes."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence

from lect.arrays.float_mode import in_default_float_mode
from lect.callbacks import raised
from lect.errors import LectError, VerificationError
from lect.passes.base import Pass
from lect.passes.instruments import Instrument
from lect.passes.pipeline import parse_pipeline
from lect.program import Program

log = logging.getLogger("lect.passes")


@in_default_float_mode
def apply_passes(
    program: Program,
    passes: str | Iterable[str | Pass],
    *,
    fetch: Sequence[str] | None = None,
    target: str | None = None,
    instruments: Sequence[Instrument] = (),
    verify: bool = True,
) -> bool:
    """Runs passes on a program, in place, and says whether any changed it.

    A pass is an instance, or text such as `"cse,quantize-weights{bits=4}"`. `fetch` names the
    values that become the outputs. Every name is resolved before anything changes. With `verify`,
    the program is checked at the start and after each pass that changes it.
    """
    if not isinstance(program, Program):
        raise LectError(f"apply_passes takes a Program, not {type(program).__name__}")
    ctx = program.ir_context
    steps = [step for found in _resolve(program, passes) for step in found.steps(ctx)]
    if target is not None and target not in ctx.targets:
        raise ctx.plugins.unknown("target", target, ctx.targets)
    if verify:
        program.verify()
    names = ", ".join(step.name for step in steps)
    _log(f"before {names}", program)
    if fetch is not None:
        fetch = [fetch] if isinstance(fetch, str) else list(fetch)
        program.set_outputs(program.values(fetch), fetch)
    changed = False
    for step in steps:
        changed |= _run(step, program, target, instruments, verify)
    _log(f"after {names}", program)
    return changed


def _log(when: str, program: Program) -> None:
    if log.isEnabledFor(logging.DEBUG):  # A handler may format later, when the program has changed.
        log.debug("the program %s:\n%s", when, str(program))


def _resolve(program: Program, passes: str | Iterable[str | Pass]) -> list[Pass]:
    resolved: list[Pass] = []
    for item in (
        passes if isinstance(passes, Iterable) and not isinstance(passes, str) else [passes]
    ):
        if not isinstance(item, (str, Pass)):
            raise LectError(f"a pass is given by its name or as an instance, not as {item!r:.60}")
        resolved += parse_pipeline(item, program.ir_context) if isinstance(item, str) else [item]
    return resolved


def _run(
    step: Pass,
    program: Program,
    target: str | None,
    instruments: Sequence[Instrument],
    verify: bool,
) -> bool:
    for instrument in instruments:
        instrument.before(step, program)
    try:
        # A pass that forgets to answer may have changed anything.
        changed = step.run(program, target) is not False
    except LectError as error:
        error.notes.append(f"while running the pass {step.name}")
        raise
    except Exception as error:
        raise raised(f"the pass {step.name}", error) from error
    for instrument in reversed(instruments):
        instrument.after(step, program, changed)
    if changed and verify:
        try:
            program.verify()
        except LectError as error:
            message = f"the pass {step.name} broke the program: {error.message}"
            raise VerificationError(message, error.location, error.notes) from error
    return changed
