"""`lect.compile`: from a program to an executable."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping
from typing import Any

from lect.arrays.float_mode import in_default_float_mode
from lect.compilation.fallback import compile_with_fallback
from lect.compilation.speculation import SpeculativeExecutable
from lect.errors import LectError
from lect.execution.executable import Executable
from lect.execution.target import CompileOptions, Target
from lect.files.mapping import check_unchanged, detach_weights, release_pages
from lect.ir.collection import rare_collections
from lect.ir.op_interfaces import ConstantLike
from lect.passes.instruments import PassTimer
from lect.passes.manager import apply_passes
from lect.passes.standard import Convert
from lect.pinning import assume_likely_sizes
from lect.plugins import PluginWarning
from lect.program import Program


@in_default_float_mode
@rare_collections()
@PassTimer.logged("lect.compile in all")
def compile(
    program: Program,
    target: str | None = None,
    precision: str = "full",
    threads: int | None = None,
    *,
    state: Mapping[str, str] | None = None,
    check_bounds: bool = False,
    **extra: Any,
) -> Executable:
    """Compiles a program, which is left as it is. One executable serves every dynamic size.

    `state` takes the place of `program.state`: it says which output a session feeds to which input.
    With `check_bounds`, an index of a loop kernel that is out of range is an error.
    """
    if not isinstance(program, Program):
        raise LectError(f"compile takes a Program, not {type(program).__name__}; see lect.trace")
    chosen: Target = program.ir_context.find_target(target)
    options = CompileOptions(precision, threads, extra, check_bounds)
    for name in extra:
        if name not in chosen.extra_options:
            raise LectError(f"the target {chosen.name!r} has no option {name!r}")
    program = with_state(program, chosen, state)
    mapped, working = program.mapped_weights(), None
    for array in mapped:
        check_unchanged(array)

    def optimize() -> Program:
        nonlocal working
        working = optimized(program, chosen, precision)
        for op in working.walk() if mapped else ():
            if not (chosen.detaches_weights and op.has(ConstantLike)):
                detach_weights(op)
        for array in mapped:
            release_pages(array)  # A pass that reads a few bytes maps megabytes around them.
        return working

    def for_target(part: Program, other: Target = chosen) -> Executable:
        known = {name: value for name, value in extra.items() if name in other.extra_options}
        return compile(part, other.name, precision, threads, check_bounds=check_bounds, **known)

    if chosen.fallback:
        executable = compile_with_fallback(optimize(), chosen, options, for_target)
    else:
        executable = chosen.compile_original(program, options, optimize)
        if working and executable.target not in (None, chosen.name):
            _warn_of_ignored_kernels(working, chosen.name, executable.target)
    working = working or executable.program
    if chosen.optimizes and executable._has_likely_sizes:
        working = program.clone()
        executable = SpeculativeExecutable(executable, working, for_target)
    for array in mapped:
        check_unchanged(array)  # Another process may have written to the file meanwhile.
        release_pages(array)
    # The arguments as given, so that a default is that of the machine that unpickles it.
    executable._recipe = functools.partial(
        compile, working, target, precision, threads, check_bounds=check_bounds, **extra
    )
    return executable


def with_state(program: Program, target: Target, state: Mapping[str, str] | None) -> Program:
    if state is not None:
        program = program.clone()
        apply_passes(program, [Convert()], target=target.name)  # `state` names converted values.
        program.state = state
    return program


def optimized(program: Program, target: Target, precision: str = "full") -> Program:
    """A copy of a program, after the passes that `compile` runs before the target's own."""
    program = program.clone()
    if not target.optimizes:
        apply_passes(program, [Convert()], target=target.name)
        return program
    assume_likely_sizes(program)
    known = program.ir_context.passes
    lossy = sorted(name for name in known if precision in known[name].precisions)
    passes = ["convert", "inline", *lossy, "canonicalize", "optimize"]
    apply_passes(program, passes, target=target.name, instruments=[PassTimer(logs=True)])
    return program


def _warn_of_ignored_kernels(program: Program, target: str, delegate: str | None) -> None:
    given = program.ir_context.plugins.results("lect_kernels", target=target)
    own = {kernel.op_name for kernels in given.values() for kernel in kernels}
    if ignored := sorted(own & {op.name for op in program.walk()}):
        warnings.warn(
            f"the target {target!r} hands its programs to {delegate!r}, which does not use its "
            f"kernels for {', '.join(ignored)}. Give it `fallback = {delegate!r}` and no `compile`",
            PluginWarning,
            stacklevel=2,
        )
