"""Cuts a program into runs of ops, each of which is a program of its own."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lect.ir.cloning import Cloner, symbols_in
from lect.ir.op_interfaces import ConstantLike
from lect.ir.operation import Operation, Value
from lect.ir.type_interfaces import ShapedType
from lect.program import ENTRY, Program
from lect.sizes import Dim


@dataclass(frozen=True)
class Partition:
    """`program` computes the whole program's values `outputs` from its values `inputs`."""

    is_taken: bool
    program: Program
    inputs: Sequence[Value[Any]]
    outputs: Sequence[Value[Any]]


def partition(program: Program, takes: Callable[[Operation], bool]) -> list[Partition]:
    """The longest runs of ops that are all taken, or all not. Each has its own constants."""
    ops = [op for op in program if not op.has(ConstantLike)]
    runs = [(is_taken, [*run]) for is_taken, run in itertools.groupby(ops, takes)]
    results = [*program.outputs.values()]
    if not runs or any(map(_is_constant, results)):  # A last run gives the constant outputs.
        runs += [] if runs and not runs[-1][0] else [(False, [])]
    definitions, wanted, partitions = _size_definitions(program), dict.fromkeys(results), []
    for is_taken, run in reversed(runs):
        own = {result for op in run for result in op.results}
        outputs = [value for value in wanted if value in own or _is_constant(value)]
        read = [value for op in run for value in _reads(op) if value not in own]
        symbols = sorted({symbol for op in run for symbol in _symbols(op)})
        read += [definitions[symbol] for symbol in symbols if symbol in definitions]
        inputs = _with_definitions([v for v in read if v not in own], definitions)
        part = _outline(program, run, inputs, outputs)
        partitions.append(Partition(is_taken, part, inputs, outputs))
        wanted = dict.fromkeys([*[v for v in wanted if v not in outputs], *inputs])
    return partitions[::-1]


def _size_definitions(program: Program) -> dict[str, Value]:
    """For each symbol, the first value that has it as an extent."""
    found: dict[str, Value] = {}
    for value in (*program.inputs.values(), *(result for op in program for result in op.results)):
        for size in value.type.shape if isinstance(value.type, ShapedType) else ():
            if isinstance(size, Dim) and size.name:
                found.setdefault(size.name, value)
    return found


def _with_definitions(values: list[Value], definitions: dict[str, Value]) -> list[Value]:
    """Without the constants. An input of `2 * n` elements comes with one that tells `n`."""
    inputs = [*dict.fromkeys(value for value in values if not _is_constant(value))]
    for value in inputs:  # It grows.
        needed = [definitions[symbol] for symbol in sorted(symbols_in(value.type))]
        inputs += [each for each in dict.fromkeys(needed) if each not in inputs]
    return inputs


def _outline(
    whole: Program, ops: Sequence[Operation], inputs: Sequence[Value], outputs: Sequence[Value]
) -> Program:
    part = Program.create(whole.ir_context, {f"arg{at}": v.type for at, v in enumerate(inputs)})
    for name, function in whole.functions.items():
        if name != ENTRY:  # Inlining leaves only the recursive ones.
            part.module.regions[0].block.insert(Cloner().op(function.subject))
    cloner, builder = Cloner(dict(zip(inputs, part.inputs.values(), strict=True))), part.builder()
    used = [*(value for op in ops for value in _reads(op)), *outputs]
    for op in (*{value.op: None for value in used if value.op and _is_constant(value)}, *ops):
        builder.insert(cloner.op(op))
    part.set_outputs([cloner.values[v] for v in outputs], [*map(str, range(len(outputs)))])
    return part


def _reads(op: Operation) -> list[Value]:
    return [*op.operands, *(value for region in op.regions for value in region.captures())]


def _symbols(op: Operation) -> Iterator[str]:
    for inner in op.walk():
        attributes = [each.to_python() for each in inner.attributes.values() if each.interned]
        yield from symbols_in((*attributes, *[result.type for result in inner.results]))


def _is_constant(value: Value) -> bool:
    return value.op is not None and value.op.has(ConstantLike)
