"""`lect.build` and `lect.load_executable`: compiling ahead of time."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lect.arrays.float_mode import in_default_float_mode
from lect.compilation.compiler import optimized, with_state
from lect.errors import LectError
from lect.execution.executable import Executable
from lect.execution.target import CompileOptions, Target
from lect.formats import as_path
from lect.ir.collection import rare_collections
from lect.ir.context import IrContext, context_or_default
from lect.program import LIKELY_SIZES, Program


@in_default_float_mode
@rare_collections()
def build(
    program: Program,
    path: str | os.PathLike[str],
    *,
    precision: str = "full",
    state: Mapping[str, str] | None = None,
    **extra: Any,
) -> list[Path]:
    """Compiles a program to a shared library, with a C header and weights. Gives their paths.

    The keywords are as in `compile`. The target's own name the processor to build for.
    """
    if not isinstance(program, Program):
        raise LectError(f"build takes a Program and then a path, not {type(program).__name__}")
    options, path = CompileOptions(precision, extra=extra), as_path(path, "build")
    target = _target_for(path, program.ir_context)
    program = with_state(program, target, state)
    programs = [optimized(program, target, precision)]
    if LIKELY_SIZES in programs[0].main.subject.attributes:
        program = program.clone()
        program.expect_sizes({})
        programs.append(optimized(program, target, precision))
    try:
        return target.build(programs, path, options)
    except OSError as error:
        raise LectError(f"cannot write {path}: {error.strerror}") from error


def load_executable(
    path: str | os.PathLike[str], *, threads: int | None = None, ctx: IrContext | None = None
) -> Executable:
    """Loads a library that `build` wrote, with the weights beside it. A library is code."""
    options, ctx = CompileOptions(threads=threads), context_or_default(ctx)
    path = as_path(path, "load_executable").absolute()
    try:
        executable = _target_for(path, ctx).load_executable(path, ctx, options.threads)
    except OSError as error:
        raise LectError(f"cannot read {path}: {error.strerror}") from error
    executable._recipe = functools.partial(load_executable, path, threads=threads)
    return executable


def _target_for(path: Path, ctx: IrContext) -> Target:
    # A subclass of a target has kernels of its own, and is not chosen by inheriting the ending.
    targets = {
        t.library_ending: t for t in ctx.targets.values() if vars(type(t)).get("library_ending")
    }
    if path.suffix not in targets:
        known = f"a library's name ends in {' or '.join(targets)}" if targets else "none builds any"
        raise ctx.plugins.missing(f"no target has libraries like {path}: {known}")
    target: Target = targets[path.suffix]
    return target
