"""Finds the op at which a program goes wrong, by running the program up to it."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lect.arrays.conversion import Array, as_array, in_order
from lect.errors import LectError
from lect.execution.reference import ReferenceTarget
from lect.ir.op_interfaces import ConstantLike
from lect.ir.operation import Operation, Value
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Type
from lect.passes.manager import apply_passes
from lect.program import Program
from lect.testing.comparison import CheckError, compare_outputs
from lect.testing.inputs import converted_copy
from lect.testing.targets import compile_for_check
from lect.testing.tensors import widen

_Inputs: TypeAlias = Sequence[Any] | Mapping[str, Any]

_OPS_PER_RUN = 256  # Whose results are all held at once.


@dataclass(frozen=True)
class Finding:
    """An op of a copy of the program, with its calls inlined, and what is wrong there."""

    op: Operation
    message: str

    def __str__(self) -> str:
        return str(self.op.error(self.message))


def first_difference(
    program: Program,
    inputs: _Inputs,
    *,
    target: str | None = None,
    precision: str = "full",
    tolerance: float | None = None,
) -> Finding | None:
    """The first op after which a target and the reference differ. None if their outputs agree.

    It bisects the program, and compiles each part with its rewrites and its fusion. Values are
    compared as by `compare_outputs`.
    """
    prefixes = _Prefixes(program, inputs)

    def difference(count: int) -> str | None:
        expected = prefixes.run(count, ReferenceTarget.name)
        try:
            actual = prefixes.run(count, target, precision)
            compare_outputs(actual, expected, precision=precision, tolerance=tolerance)
        except CheckError as error:
            how = error.message.rpartition("against the reference")[2].lstrip(": ")
            return f"is the first op that differs from the reference: {how}"
        return None

    return prefixes.first(difference)


def first_non_finite(
    program: Program, inputs: _Inputs, *, target: str | None = None, precision: str = "full"
) -> Finding | None:
    """The first op that gives a NaN or an infinity on a target, or None.

    An infinity from an input or a constant, as in a mask, counts only if an output is not finite.
    """
    prefixes = _Prefixes(converted_copy(program), inputs)
    ops = prefixes.ops
    for start in range(0, len(ops), _OPS_PER_RUN):
        batch = [op for op in ops[start : start + _OPS_PER_RUN] if not op.has(ConstantLike)]
        values = [*filter(_holds_floats, {v: 0 for op in batch for v in (*_used(op), *op.results)})]
        outputs = prefixes.run(start + _OPS_PER_RUN, target, precision, values)
        arrays = dict(zip(values, map(widen, outputs.values()), strict=True))
        for op in batch:
            if message := _made_non_finite(op, arrays):
                return Finding(op, message)

    def non_finite(count: int) -> str | None:
        arrays = map(widen, prefixes.run(count, target, precision).values())
        found = (_described(a, ~np.isfinite(a)) for a in arrays if a.dtype.kind in "fc")
        return next(filter(None, found), None)

    return prefixes.first(non_finite)


def _made_non_finite(op: Operation, arrays: Mapping[Value, Array]) -> str | None:
    operands = [arrays[value] for value in _used(op) if value in arrays]
    results = [arrays[value] for value in op.results if value in arrays]
    if all(np.isfinite(result).all() for result in results):
        return None
    passes_infinities = any(np.isinf(operand).any() for operand in operands)
    for result in results:
        if message := _described(
            result, np.isnan(result) if passes_infinities else ~np.isfinite(result)
        ):
            ranges = [f"from {x.real.min()} to {x.real.max()}" for x in operands if x.size]
            is_inherited = any(np.isnan(operand).any() for operand in operands)
            source = "an input or a constant that it takes has a NaN"
            about = source if is_inherited else f"its float operands range {', '.join(ranges)}"
            return f"{message}; {about}" if ranges else message
    return None


def _described(array: Array, is_bad: Array) -> str | None:
    if not is_bad.any():
        return None
    where = np.unravel_index(np.argmax(is_bad), array.shape)
    return (
        f"gives the first NaN or infinity: {array[where]} at {[int(i) for i in where]}, "
        f"and in {np.count_nonzero(is_bad)} of {array.size} elements"
    )


class _Prefixes:
    """Runs the first ops of a program."""

    def __init__(self, program: Program, inputs: _Inputs) -> None:
        if not isinstance(program, Program):
            raise LectError(f"expected a Program, not {type(program).__name__}")
        types = {name: value.type for name, value in converted_copy(program).inputs.items()}
        self._inputs = in_order(types, inputs, "input")
        self._program = program.clone()
        self._program.state = {}
        apply_passes(self._program, "inline")
        self.ops = list(self._program)

    def first(self, fault: Callable[[int], str | None]) -> Finding | None:
        """The op that ends a prefix with a fault, where the one before has none."""
        fault, counts = functools.cache(fault), range(1, len(self.ops) + 1)
        if not counts or not fault(counts[-1]):
            return None
        at = bisect.bisect_left(counts, True, key=lambda count: bool(fault(count)))
        return Finding(self.ops[at], fault(counts[at]) or "")

    def run(
        self,
        count: int,
        target: str | None,
        precision: str = "full",
        values: Sequence[Value] | None = None,
    ) -> dict[str, Array]:
        """Gives `values`, or else those that the first `count` ops leave for the rest."""
        prefix = self._program.clone()
        originals = [*self._program.inputs.values(), *(v for op in self.ops for v in op.results)]
        copies = [*prefix.inputs.values(), *(v for op in prefix for v in op.results)]
        copy_of = dict(zip(originals, copies, strict=True))
        prefix.set_outputs([copy_of[v] for v in (self._live(count) if values is None else values)])
        for op in reversed(list(prefix)[count:]):
            op.erase()
        executable = compile_for_check(prefix, target, precision)
        outputs = zip(executable.outputs.items(), executable.execute(self._inputs), strict=True)
        return {n: as_array(x, n) for (n, type), x in outputs if _kind(type) != "V"}

    def _live(self, count: int) -> list[Value]:
        needed = {
            *self._program.outputs.values(),
            *(v for op in self.ops[count:] for v in _used(op)),
        }
        computed = (op for op in self.ops[:count] if not op.has(ConstantLike))
        return [value for op in computed for value in op.results if value in needed]


def _used(op: Operation) -> list[Value]:
    return [*op.operands, *(value for region in op.regions for value in region.captures())]


def _holds_floats(value: Value[Any]) -> bool:
    return _kind(value.type) in "fc"


def _kind(type: Type) -> str:
    """NumPy's letter for a tensor's elements. What holds no numbers has that of records."""
    return type.element_type.kind if isinstance(type, ShapedType) else "V"
