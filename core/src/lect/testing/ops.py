"""`check_op`: the whole test of an op, in one line."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lect import sizes
from lect.arrays.conversion import Array
from lect.compilation.compiler import compile
from lect.errors import LectError
from lect.execution.executable import Executable
from lect.execution.reference import ReferenceTarget
from lect.ir.context import IrContext
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Type
from lect.program import Program
from lect.testing.comparison import CheckError, assert_close
from lect.testing.inputs import converted_copy, converted_types, example_arrays, grouped
from lect.testing.programs import check_text, reference_outputs
from lect.testing.targets import available_targets, compile_for_check
from lect.testing.tensors import resample, widen, with_special_values
from lect.tracing.trace import trace

# One off the widths of vectors and tiles, where loops have remainders.
_AWKWARD_EXTENTS = (3, 7, 15, 17, 33, 65)
_MAX_ELEMENTS = 20_000


@dataclass(frozen=True)
class _Case:
    description: str
    arrays: list[Array]


def check_op(
    op: Callable[..., Any],
    *operands: Any,
    reference: Callable[..., Any] | None = None,
    target: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    awkward: bool = True,
    seed: int = 0,
    ctx: IrContext | None = None,
    **attributes: Any,
) -> None:
    """Checks an op, or any function of tensors: its text, and each target against the reference.

    `operands` are examples: arrays, lists of them, or types. Unless `awkward` is false, the op also
    runs on NaN, infinities, signed zeros and the integers' limits, and on such empty, odd and
    dynamic shapes as it accepts. What the reference refuses, every target must refuse.

    A type that converts gets random tensors of the types that it becomes, and no awkward cases.

    `reference` is an independent formula with the op's parameters. It gets floats as float64.
    The default tolerance follows from each result's dtype and magnitude; `rtol=0, atol=0` is exact.
    """
    __tracebackhide__ = True
    examples = [item for operand in operands for item in examples_of(operand)]
    call = on_examples(functools.partial(op, **attributes), operands)
    program = trace(call, *examples, ctx=ctx)
    check_text(program)
    converted = converted_copy(program)
    values = [*converted.inputs.values(), *converted.outputs.values()]
    if not all(isinstance(value.type, ShapedType) for value in values):
        return  # Only tensors can be fed and compared.

    random = np.random.default_rng(seed)
    groups = [example_arrays(e, random) for e in examples]
    arrays = [array for group in groups for array in group]
    formula = reference and on_examples(functools.partial(reference, **attributes), operands)
    checker = _Checker(
        getattr(op, "name", getattr(op, "__name__", "the op")),
        [target] if target else available_targets(program.ir_context),
        formula and grouped(formula, groups),
        rtol,
        atol,
    )
    compile(program, ReferenceTarget.name).execute(arrays)  # The examples must not be refused.
    given = _Case("the examples", arrays)
    # Which values and shapes are valid for a dialect's own type, only that dialect knows.
    if not awkward or any(converted_types(e) != [e] for e in examples if isinstance(e, Type)):
        checker.check(program, [given])
        return

    special = _special_case(converted, arrays, random)
    checker.check(program, [given, special])
    cases = [given]
    for shapes in _edge_case_shapes([array.shape for array in arrays], random):
        if reshaped := _retrace(call, program, shapes):
            fresh = [resample(a, shape, random) for a, shape in zip(arrays, shapes, strict=True)]
            cases.append(_Case("random values", fresh))
            checker.check(reshaped, [cases[-1], _special_case(converted, fresh, random)])
    named = [[sizes.symbol(f"n{n}") if n > 1 else n for n in array.shape] for array in arrays]
    if dynamic := _retrace(call, program, named):
        check_text(dynamic)
        checker.check(dynamic, [_Case("dynamic sizes", case.arrays) for case in cases])


@dataclass(frozen=True)
class _Checker:
    name: str
    targets: Sequence[str]
    formula: Callable[..., Any] | None
    rtol: float | None
    atol: float | None

    def check(self, program: Program, cases: Sequence[_Case]) -> None:
        __tracebackhide__ = True
        oracle = compile(program, ReferenceTarget.name)
        others = {
            t: compile_for_check(program, t) for t in self.targets if t != ReferenceTarget.name
        }
        for case in cases:
            expected = _outcome(oracle, case)
            if self.formula and not isinstance(expected, LectError):
                formula = reference_outputs(self.formula, [widen(a) for a in case.arrays])
                self._compare(expected, formula, "the reference against the formula", case)
            for name, executable in others.items():
                actual = _outcome(executable, case)
                self._compare(actual, expected, f"{name} against the reference", case)

    def _compare(
        self,
        actual: Sequence[Array] | LectError,
        expected: Sequence[Array] | LectError,
        who: str,
        case: _Case,
    ) -> None:
        __tracebackhide__ = True
        operands = ", ".join(f"{array.dtype}{list(array.shape)}" for array in case.arrays)
        where = f"{self.name}({operands}) on {case.description}, {who}"
        if isinstance(actual, LectError) or isinstance(expected, LectError):
            errors = [outcome for outcome in (actual, expected) if isinstance(outcome, LectError)]
            if len(errors) == 1:
                raise CheckError(f"{where}: only one of them fails: {errors[0]}") from errors[0]
            return
        if len(actual) != len(expected):
            raise CheckError(f"{where}: there are {len(actual)} results, not {len(expected)}")
        for at, (result, wanted) in enumerate(zip(actual, expected, strict=True)):
            with np.errstate(all="ignore"):
                wanted = wanted if result.dtype.kind in "biu" else wanted.astype(result.dtype)
            rtol = _default_rtol(result.dtype) if self.rtol is None else self.rtol
            # A sum that cancels is only as exact as its terms, which the operands hint at.
            scale = max([_magnitude(wanted), *(_magnitude(array) / 8 for array in case.arrays)])
            atol = rtol * scale if self.atol is None else self.atol
            assert_close(result, wanted, rtol=rtol, atol=atol, name=f"{where}, result {at}")


def _outcome(executable: Executable, case: _Case) -> Sequence[Array] | LectError:
    try:
        return executable.execute(case.arrays)
    except LectError as error:
        return error


def _default_rtol(dtype: np.dtype[Any]) -> float:
    """A few roundings of a narrow float, which is computed wider, and many of the others."""
    if dtype.kind in "biu":
        return 0
    steps = 0.5 ** np.arange(60)
    epsilon = steps[widen((1 + steps).astype(dtype)) != 1].min()
    return float(epsilon) * (2 if dtype.itemsize < 4 else 64)


def _magnitude(array: Array) -> float:
    """The mean size of the finite floats in an array."""
    if array.dtype.kind in "biu":
        return 0
    values = np.abs(widen(array)[np.isfinite(widen(array))])
    return float((values / max(values.size, 1)).sum())


def examples_of(operand: Any) -> list[Any]:
    """The parts of an operand that become inputs. Numbers and None are passed on as they are."""
    if isinstance(operand, (list, tuple)):
        return [item for part in operand for item in examples_of(part)]
    return [operand] if isinstance(operand, (np.ndarray, np.generic, Type)) else []


def on_examples(function: Callable[..., Any], operands: Sequence[Any]) -> Callable[..., Any]:
    """`function`, called on `operands` with stand-ins for their examples."""

    def fill(operand: Any, supply: Iterator[Any]) -> Any:
        if isinstance(operand, (list, tuple)):
            return [fill(part, supply) for part in operand]
        return next(supply) if examples_of(operand) else operand

    return lambda *stand_ins: function(*fill(operands, iter(stand_ins)))


def _special_case(program: Program, arrays: Sequence[Array], random: np.random.Generator) -> _Case:
    # Where values decide a result's size, the largest integer would ask for all memory.
    if any(sizes.symbols(*value.type.shape) for value in program.outputs.values()):
        return _Case("random values", [resample(array, array.shape, random) for array in arrays])
    return _Case("special values", [with_special_values(array, random) for array in arrays])


def _edge_case_shapes(
    shapes: Sequence[tuple[int, ...]], random: np.random.Generator
) -> Iterator[list[tuple[int, ...]]]:
    """Other shapes for the operands, in which extents that were equal, or 1, still are."""
    extents = list(dict.fromkeys(n for shape in shapes for n in shape if n > 1))
    if not extents:
        return

    def changed(new: dict[int, int]) -> list[tuple[int, ...]]:
        return [tuple(new.get(n, n) for n in shape) for shape in shapes]

    odd = {n: int(random.choice(_AWKWARD_EXTENTS)) for n in extents}
    while max(map(math.prod, changed(odd))) > _MAX_ELEMENTS:
        odd[max(odd, key=odd.__getitem__)] //= 2
    yield changed(odd)
    yield changed(dict.fromkeys(extents, 1))
    yield changed({extents[0]: 0})
    yield changed({extents[-1]: 2 * extents[-1] + 1})
    if len(extents) > 1:
        yield changed({extents[-1]: 0})


def _retrace(
    call: Callable[..., Any], program: Program, shapes: Sequence[Sequence[sizes.Size]]
) -> Program | None:
    """The program for operands of other shapes, or None if the op does not take them."""
    inputs = zip(program.inputs.values(), shapes, strict=True)
    types = [value.type.with_shape(shape) for value, shape in inputs]
    with contextlib.suppress(LectError):
        return trace(call, *types, ctx=program.ir_context)
    return None
