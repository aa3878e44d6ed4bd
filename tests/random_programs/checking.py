"""Runs a random program on a target, and shrinks one that fails."""

import contextlib
from dataclasses import dataclass

import numpy as np

import lect
from lect.testing import CheckError
from random_programs.bounds import enclose, is_float
from random_programs.generator import Case, program_of


@dataclass
class Tally:
    """How many elements of the outputs had to be exact, had a bound, or could be anything."""

    exact: int = 0
    bounded: int = 0
    free: int = 0


def check(case, target="cpu", *, passes=(), tally=None, **options):
    """Checks every run of a case on a target, after those passes. `options` go to `compile`."""
    program = case.program.clone()
    lect.apply_passes(program, passes)
    executable = lect.compile(program, target, **options)
    for inputs in case.runs:
        try:
            balls = enclose(case.program, inputs)
        except lect.LectError:
            # The op that the reference refuses may be optimised away, so only a crash is wrong.
            with contextlib.suppress(lect.LectError):
                executable.execute(inputs)
        else:
            outputs = executable.execute(inputs)
            compare(dict(zip(program.outputs, outputs, strict=True)), balls, tally)
    if program.state:
        _check_session(case, executable, tally)


def _check_session(case, executable, tally):
    """Each step is held to the reference's result from the state that the session had before."""
    runs = [dict(zip(executable.inputs, inputs, strict=True)) for inputs in case.runs]
    session = executable.session({name: runs[0][name] for name in executable.state})
    for inputs in runs:
        try:
            balls = enclose(case.program, list((inputs | session.state).values()))
        except lect.LectError:
            return
        outputs = session.run({name: inputs[name] for name in session.inputs})
        outputs |= {executable.state[name]: array for name, array in session.state.items()}
        compare({name: outputs[name] for name in executable.outputs}, balls, tally)


def compare(outputs, balls, tally=None):
    """Checks that each of the named `outputs` lies in its ball."""
    for (name, actual), ball in zip(outputs.items(), balls, strict=True):
        expected, radius = ball
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            raise CheckError(
                f"{name} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
            )
        with np.errstate(all="ignore"):
            if is_float(actual):
                a, b = actual.astype(np.float64), ball.wide
                same = ((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b))
                same |= (radius > 0) & (np.abs(a - b) <= radius)
            else:
                same = actual == expected
        if not (right := same | ball.is_free).all():
            at = tuple(np.argwhere(~right)[0].tolist())
            raise CheckError(
                f"{name}: {np.sum(~right)} of {right.size} elements are wrong; at {list(at)} it is "
                f"{actual[at]}, not {expected[at]} +- {radius[at]:.3g}"
            )
        if tally is not None:
            tally.exact += np.sum(radius == 0)
            tally.bounded += np.sum((radius > 0) & ~ball.is_free)
            tally.free += np.sum(ball.is_free)


def shrink(case, fails):
    """A smaller case of which `fails` still holds."""
    while smaller := next(filter(fails, _smaller_cases(case)), None):
        case = smaller
    return case


def _smaller_cases(case):
    program = case.program
    if program.state:  # Its steps and its outputs depend on each other.
        return
    if len(case.runs) > 1:
        yield from (Case(case.seed, program, [inputs]) for inputs in case.runs)
    outputs = list(program.outputs.values())
    computed = [v for op in program if not op.has(lect.ConstantLike) for v in op.results]
    choices = [([value], None) for value in computed if [value] != outputs]
    if len(outputs) > 2:
        choices += [([v for v in outputs if v is not dropped], None) for dropped in outputs]
    choices += [(outputs, value) for value in computed[::-1] if value not in outputs]
    for kept, cut in choices:
        try:
            smaller = _part(case, kept, cut)
        except lect.LectError:
            continue
        if (len(smaller.program), len(kept)) < (len(program), len(outputs)):
            yield smaller


def _part(case, outputs, cut):
    """The case that computes `outputs` alone, with the value `cut` as a further input."""
    program, ctx = case.program, case.program.ir_context
    needed = set(outputs)
    for op in reversed(list(program)):
        if needed.intersection(op.results) - {cut}:
            needed.update(value for inner in op.walk() for value in inner.operands)
    given = list(program.inputs.values())
    kept = [at for at, v in enumerate(given) if v in needed or _names_a_size(v)]
    runs = [[inputs[at] for at in kept] for inputs in case.runs]
    arguments = [given[at] for at in kept]
    if cut is not None:
        before = _part(case, [cut], None)
        reference = lect.compile(before.program, "reference")
        runs = [[*run, reference(*other)] for run, other in zip(runs, before.runs, strict=True)]
        arguments.append(cut)
    block = lect.Block([value.type for value in arguments])
    builder, copies = lect.Builder(ctx, block), dict(zip(arguments, block.arguments, strict=True))
    for op in program:
        if needed.intersection(op.results) - {cut}:
            copy = builder.clone(op, copies)
            copies = dict(zip(op.results, copy.results, strict=True)) | copies
    ctx.foundation.terminate(builder, [copies[value] for value in outputs])
    return Case(case.seed, program_of(ctx, block), runs)


def _names_a_size(value):
    return [getattr(extent, "name", None) is not None for extent in value.type.shape] == [True]
