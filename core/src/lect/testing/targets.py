"""The targets to test on, their conformance suite, and copies to and from their tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lect.arrays.conversion import Array, as_array
from lect.compilation.compiler import compile
from lect.errors import InputError
from lect.execution.executable import Executable
from lect.ir.context import IrContext, context_or_default
from lect.program import Program
from lect.testing.comparison import CheckError


def available_targets(ctx: IrContext | None = None) -> list[str]:
    """The names of the installed targets that can run on this machine."""
    targets = context_or_default(ctx).targets
    return sorted(name for name, target in targets.items() if target.is_available())


def compile_for_check(program: Program, target: str | None, precision: str = "full") -> Executable:
    """Loop kernels get bounds checks, and an op with only a NumPy kernel may run on the host."""
    known = program.ir_context.find_target(target).extra_options
    extra: dict[str, Any] = {"allow_host_steps": True} if "allow_host_steps" in known else {}
    return compile(program, target, precision, check_bounds=True, **extra)


def copy_to_target(
    values: Any, shape: Sequence[int], target: str | None = None, *, ctx: IrContext | None = None
) -> Any:
    """A new tensor of `target`, with `shape` and the values' dtype. A bool takes one byte."""
    array = as_array(values, "values")
    _check_count(array.size, shape)
    return context_or_default(ctx).find_target(target).upload(array.reshape(shape))


def copy_from_target(
    tensor: Any,
    out: Array | None = None,
    target: str | None = None,
    *,
    ctx: IrContext | None = None,
) -> Array:
    """The elements of a tensor of `target`: in a new array, or in `out`, which has as many."""
    array: Array = context_or_default(ctx).find_target(target).download(tensor)
    if out is None:
        return array
    _check_count(array.size, out.shape)
    if out.dtype != array.dtype:
        raise InputError(f"cannot copy elements of {array.dtype} to an array of {out.dtype}")
    np.copyto(out, array.reshape(out.shape))
    return out


def _check_count(count: int, shape: Sequence[int]) -> None:
    if count != math.prod(shape) or min(shape, default=0) < 0:
        raise InputError(f"cannot copy {count} elements to a tensor of shape {list(shape)}")


def conformance_checks(ctx: IrContext | None = None) -> dict[str, Callable[[str], None]]:
    """What the plugins ask of every target, by name. Each check takes the name of a target."""
    ctx = context_or_default(ctx)
    checks = ctx.plugins.mapping("lect_conformance")
    return {name: functools.partial(check, ctx=ctx) for name, check in checks.items()}


def check_target(target: str, *, ctx: IrContext | None = None) -> None:
    """Runs the conformance suite on a target. The error lists each check that fails."""
    __tracebackhide__ = True
    context_or_default(ctx).find_target(target)
    checks, failures = conformance_checks(ctx), {}
    for name, check in checks.items():
        try:
            check(target)
        except Exception as error:
            failures[name] = error
    if failures:
        raise CheckError(
            f"the target {target!r} fails {len(failures)} of {len(checks)} conformance checks",
            notes=[f"{name}: {error}" for name, error in failures.items()],
        ) from next(iter(failures.values()))
