"""Applies conversions to a program, one level of types at a time, with no rollback."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lect.conversion.legality import Legality, missing_conversion
from lect.conversion.rules import OpConversion, conversions_of
from lect.conversion.types import MAX_LEVELS, listed
from lect.errors import LectError
from lect.ir.builder import Builder
from lect.ir.dominance import dominator_tree
from lect.ir.function_interfaces import FunctionLike
from lect.ir.op_interfaces import CallLike, FunctionReference, LowLevel
from lect.ir.operation import Block, Operation, Region, Value
from lect.ir.type_interfaces import ShapedType
from lect.ir.types import Type
from lect.ops.definition import SEGMENTS
from lect.ops.signature import Results
from lect.program import Program
from lect.rewriting.editing import editable_ops, propose
from lect.tracing.tensor import Tensor


def illegal_ops(program: Program) -> list[Operation]:
    """The ops that `convert` would replace or change."""
    conversions = conversions_of(program.ir_context)
    if not conversions:
        return []
    return list(filter(Legality(program.ir_context, conversions).is_illegal, _ops(program)))


def convert(
    program: Program, target: str | None = None, simplify: Callable[[Program], object] = bool
) -> bool:
    """Converts a verified program, and says whether it changed. An error leaves it as it was.

    `simplify` is called after each step: a level of types, or the inlining of ops' bodies.
    """
    conversions = conversions_of(program.ir_context)
    if not conversions:
        return False
    legality, working = Legality(program.ir_context, conversions), program
    for _ in range(4 * MAX_LEVELS):
        if not any(map(legality.is_illegal, _ops(working))):
            break
        working = program.clone() if working is program else working
        bodies = [(op, found) for op in _ops(working) if (found := legality.expansion(op))]
        for op, instance in bodies:
            instance.inline(op)
        if not bodies:
            _Sweep(legality, max(map(legality.level, _ops(working)))).run(working)
        simplify(working)
    else:
        stuck = next(filter(legality.is_illegal, _ops(working)), working.module)
        raise stuck.error("its conversion does not come to an end", LectError)
    for op in _ops(working):
        legality.check_leftover(op, target)
    if working is not program:
        program.module = working.module
    return working is not program


def _ops(program: Program) -> list[Operation]:
    return editable_ops(program.module)


class _Sweep:
    """One walk, in which every value is converted before its uses.

    An old op leaves its block at once, but keeps its operands and results, with their types, to
    the end of the walk: that is what a conversion sees as `op`.
    """

    def __init__(self, legality: Legality, level: int) -> None:
        self._legality, self._level = legality, level
        self._values: dict[Value, Value | tuple[Value, ...]] = {}
        self._removed: list[Operation] = []
        self._retyped: list[tuple[Operation, Operation]] = []

    def run(self, program: Program) -> None:
        self._regions(program.module)
        for old, new in self._retyped:  # Only now, as a verifier may look at the op's parent.
            try:
                new.definition.verify(new)
            except LectError as error:
                raise self._refusal(old, error.message) from None
        for op in self._removed:
            op.set_operands(())

    def _regions(self, op: Operation) -> None:
        for region in () if op.has(LowLevel) else op.regions:
            for block in _in_dominance_order(region):
                old, block.arguments = block.arguments, ()
                for argument in old:
                    self._add_argument(block, argument)
                for inner in list(block):
                    self._op(inner)

    def _add_argument(self, block: Block, old: Value) -> None:
        if self._converted(old) is old.type:
            block.arguments += (old,)
        else:
            self._define([old], [block.add_argument(t) for t in listed(self._converted(old))])

    def _op(self, op: Operation) -> None:
        level, conversion = self._legality.level(op), self._legality.conversions.get(op.definition)
        self._regions(op)
        if conversion and level in (0, self._level):
            values = self._apply(conversion, op)
        elif level and level == self._level:
            values = self._retype(op)
        else:
            return
        self._define(op.results, values)
        op.detach()
        self._removed.append(op)

    def _apply(self, conversion: OpConversion, op: Operation) -> Sequence[Value]:
        operands = [_traced(group) for group in self._operands(op)]
        regions = [Region(region.blocks) for region in op.regions]
        types = [t for result in op.results for t in listed(self._converted(result))]
        replacement = propose(op, conversion, lambda: conversion(op, operands, regions), types)
        assert replacement is not None
        dropped = [block for region in regions if not region.parent for block in region.blocks]
        self._removed += [inner for block in dropped for top in block for inner in top.walk()]
        return replacement.values

    def _retype(self, op: Operation) -> Sequence[Value]:
        """The same op on the converted types, for one that takes any: a call or a loop, say."""
        definition = op.definition
        if definition is None:
            raise self._refusal(op, "it is not registered")
        signature, groups = definition.signature, [listed(g) for g in self._operands(op)]
        is_call = op.has(CallLike) or op.has(FunctionReference)
        if signature.results is Results.GIVEN and not (is_call or op.regions):
            raise self._refusal(op, "nothing says how its result types follow from its operands")
        segments, remaining = [], iter(zip(op.operands, groups, strict=True))
        counts = signature.segments(len(groups), op.attribute(SEGMENTS))
        for declared, count in zip(signature.operands, counts, strict=True):
            taken = [next(remaining) for _ in range(count)]
            segments.append(sum(len(group) for _, group in taken))
            if declared.is_tensor and any(group != (old,) for old, group in taken):
                raise self._refusal(op, f"it computes on the elements of {declared.name!r}")
            if declared.arity != "many" and segments[-1] != count:
                raise self._refusal(op, f"{declared.name!r} is one operand, not {segments[-1]}")
        attributes = {name: self._attribute(op, name) for name in op.attributes}
        if SEGMENTS in attributes:
            attributes[SEGMENTS] = segments
        new = Builder.at(op).create(
            definition,
            [value for group in groups for value in group],
            [t for result in op.results for t in listed(self._converted(result))],
            attributes,
            op.regions,
            op.successors,
        )
        if function := op.interface(FunctionLike):
            ends = function.signature.inputs, function.signature.results
            convert = self._legality.types.convert
            inputs, outputs = ([len(listed(convert(t, self._level))) for t in end] for end in ends)
            type(function)(new).set_parts(
                list(map(_part_names, function.input_names, inputs)),
                list(map(_part_names, function.output_names, outputs)),
            )
        self._retyped.append((op, new))
        return new.results

    def _attribute(self, op: Operation, name: str) -> Any:
        attribute = op.attributes[name]
        old = attribute.to_python() if attribute.interned else None
        try:
            new = self._legality.types.convert_parameter(old, self._level, f"the attribute {name}")
        except LectError as error:
            raise self._refusal(op, error.message) from None
        return new if isinstance(old, (tuple, Type)) and new != old else attribute

    def _refusal(self, op: Operation, reason: str) -> LectError:
        types = [v.type for v in (*op.operands, *op.results) if self._converted(v) is not v.type]
        what = types[0] if types else "the arguments of its regions"
        return missing_conversion(op, f"and cannot take what becomes of {what}", (reason,))

    def _converted(self, value: Value) -> Any:
        return self._legality.types.convert(value.type, self._level)

    def _operands(self, op: Operation) -> list[Value | tuple[Value, ...]]:
        for value in op.operands:
            if value not in self._values and self._converted(value) is not value.type:
                raise op.error(f"uses a {value.type} ahead of its definition", LectError)
        return [self._values.get(value, value) for value in op.operands]

    def _define(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        """Deals the new values out among the old ones that they stand for."""
        remaining = iter(new)
        for value in old:
            types = self._converted(value)
            group = tuple([next(remaining) for _ in listed(types)])
            if types is value.type:
                value.replace_with(group[0])
                continue
            self._values[value] = group if isinstance(types, tuple) else group[0]
            for name in value.names:
                for part, own in zip(group, _part_names(name, len(group)), strict=True):
                    part.names += (own,)


def _part_names(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}.{at}" for at in range(count)]


def _traced(converted: Value | tuple[Value, ...]) -> Any:
    if isinstance(converted, tuple):
        return tuple(map(_traced, converted))
    return Tensor(converted) if isinstance(converted.type, ShapedType) else converted


def _in_dominance_order(region: Region) -> Iterator[Block]:
    tree = dominator_tree(region) if len(region.blocks) > 1 else {}
    pending = region.blocks[:1] if tree else []
    while pending:
        yield (block := pending.pop())
        pending += tree[block]
    yield from (block for block in region.blocks if block not in tree)
