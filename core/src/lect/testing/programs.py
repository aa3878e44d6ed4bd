"""Checks of whole programs: their text, and what they compute after passes."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lect.arrays.conversion import Array
from lect.compilation.compiler import compile
from lect.execution.reference import ReferenceTarget
from lect.ir.context import IrContext
from lect.passes.base import Pass
from lect.passes.manager import apply_passes
from lect.program import Program, parse
from lect.testing.comparison import CheckError, assert_close
from lect.testing.inputs import example_arrays, grouped
from lect.testing.targets import compile_for_check
from lect.testing.tensors import random_tensor, widen
from lect.tracing.trace import trace


def check_text(program: Program) -> None:
    """Checks that a program verifies, and that both of its text forms read back as the same."""
    __tracebackhide__ = True
    program.verify()
    original = program.to_text(generic=True, weights=True)
    for form, text in (("short", program.to_text(weights=True)), ("generic", original)):
        read = parse(text, ctx=program.ir_context)
        read.verify()
        lines = original.splitlines(), read.to_text(generic=True, weights=True).splitlines()
        if changes := list(difflib.unified_diff(*lines, "written", "read", lineterm="", n=0)):
            notes = [f"{line:.200}" for line in changes[:20]]
            raise CheckError(f"the {form} text does not read back as it was written", notes=notes)


def run_and_check(
    build: Callable[..., Any] | Program,
    *inputs: Any,
    reference: Callable[..., Any] | None = None,
    passes: Sequence[str | Pass] = (),
    fetch: Sequence[str] | None = None,
    target: str | None = None,
    precision: str = "full",
    rtol: float = 1e-5,
    atol: float = 1e-8,
    low: float | None = None,
    high: float | None = None,
    seed: int = 0,
    ctx: IrContext | None = None,
) -> dict[str, Array]:
    """Traces `build`, applies passes, compiles and runs it, and checks the outputs, which it gives.

    An input is an array, or else a tensor type or a shape of float32, which gets random values
    between `low` and `high`. A program needs no inputs. `reference` gets them with floats as
    float64, and gives what is expected; by default, the program before the passes does.
    """
    __tracebackhide__ = True
    program, groups = _prepare(build, inputs, fetch, ctx, low, high, seed)
    arrays = [array for group in groups for array in group]
    if reference is None:
        expected = list(compile(program, ReferenceTarget.name).execute(arrays))
    else:
        expected = reference_outputs(grouped(reference, groups), [widen(array) for array in arrays])
    outputs = _run(program, arrays, passes, target, precision, len(expected))
    for (name, actual), wanted in zip(outputs.items(), expected, strict=True):
        assert_close(actual, wanted, rtol=rtol, atol=atol, name=f"the output {name!r}")
    return outputs


def run_and_check_shapes(
    build: Callable[..., Any] | Program,
    *inputs: Any,
    shapes: Sequence[Sequence[int]],
    passes: Sequence[str | Pass] = (),
    fetch: Sequence[str] | None = None,
    target: str | None = None,
    ctx: IrContext | None = None,
) -> dict[str, Array]:
    """As `run_and_check`, but checks only that the outputs have `shapes`."""
    __tracebackhide__ = True
    program, groups = _prepare(build, inputs, fetch, ctx)
    arrays = [array for group in groups for array in group]
    outputs = _run(program, arrays, passes, target, "full", len(shapes))
    for (name, actual), shape in zip(outputs.items(), shapes, strict=True):
        if actual.shape != tuple(shape):
            raise CheckError(
                f"the output {name!r} has shape {list(actual.shape)}, not {list(shape)}"
            )
    return outputs


def reference_outputs(reference: Callable[..., Any], arguments: Sequence[Any]) -> list[Array]:
    with np.errstate(all="ignore"):
        returned = reference(*arguments)
    if isinstance(returned, Mapping):
        returned = tuple(returned.values())
    results = returned if isinstance(returned, (tuple, list)) else [returned]
    return [np.asarray(part) for result in results for part in _parts(result)]


def _parts(result: Any) -> Sequence[Any]:
    """A result of a type that converts to several is a tuple of arrays."""
    is_several = isinstance(result, tuple) and all(hasattr(part, "dtype") for part in result)
    return result if is_several else [result]


def _prepare(
    build: Callable[..., Any] | Program,
    inputs: Sequence[Any],
    fetch: Sequence[str] | None,
    ctx: IrContext | None,
    low: float | None = None,
    high: float | None = None,
    seed: int = 0,
) -> tuple[Program, list[list[Array]]]:
    random = np.random.default_rng(seed)
    given = [
        random_tensor(item, "float32", low, high, seed=random) if type(item) is tuple else item
        for item in inputs
    ]
    program = build.clone() if isinstance(build, Program) else trace(build, *given, ctx=ctx)
    apply_passes(program, [], fetch=fetch)
    examples = given or [value.type for value in program.inputs.values()]
    return program, [example_arrays(example, random, low, high) for example in examples]


def _run(
    program: Program,
    arrays: Sequence[Array],
    passes: Sequence[str | Pass],
    target: str | None,
    precision: str,
    count: int,
) -> dict[str, Array]:
    target = program.ir_context.find_target(target).name
    apply_passes(program, passes, target=target)
    executable = compile_for_check(program, target, precision)
    if len(executable.outputs) != count:
        raise CheckError(f"the program has {len(executable.outputs)} outputs, not {count}")
    return dict(zip(executable.outputs, executable.execute(arrays), strict=True))
