"""Each op becomes the target's kernel if one accepts it, else its body.

Branches and loops become the plan's own, and what is left becomes a host op.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import lect
from lect import LectError, Operation, Size, Value, sizes
from lect_kernel.compiler import control
from lect_kernel.compiler.functions import (
    Functions,
    add_guard,
    builder,
    constant_of,
    kernel_name,
    returned,
    types_of,
)
from lect_kernel.compiler.lower.context import LoweringContext, Machine
from lect_kernel.compiler.lower.growth import grow_in_place
from lect_kernel.compiler.lower.host_kernels import host_kernels
from lect_kernel.compiler.lower.repeats import Repeats
from lect_kernel.compiler.ops import Origin, host, invoke
from lect_kernel.compiler.statics import StaticValues
from lect_kernel.language import ops
from lect_kernel.language.control import BranchLike, LoopLike, SizesLike
from lect_kernel.language.records import alias_bytes, from_bytes

_MAX_NESTING = 100

_CONTROL = [(BranchLike, control.if_), (LoopLike, control.loop), (SizesLike, control.define_sizes)]

_Values: TypeAlias = dict[Value[Any], Value[Any]]


def lower(program: lect.Program, target: str, machine: Machine) -> None:
    main = program.main.block
    lowering = _Lowering(program, target, machine)
    lowering.sources = grow_in_place(program)
    lowered = lect.Block()
    results = _Caller(lowering, lowered).block(main, {a: a for a in main.arguments}, None, 0)
    assert main.terminator is not None
    main.terminator.set_operands(results)
    for records in lowering.record_bytes:
        if records.op and not records.is_used:
            records.op.erase()
    for op in reversed(main):
        if op is not main.terminator:
            op.erase()
    for op in lowered:
        main.insert(op, main.terminator)


class _Lowering:
    """What all callers share: equal ops have one body, and each op in a body has one kernel."""

    def __init__(self, program: lect.Program, target: str, machine: Machine) -> None:
        self.ir_context, self.target, self.machine = program.ir_context, target, machine
        self.functions = Functions(program)
        self.statics = StaticValues(self.functions)
        self.record_bytes: _Values = {}
        """What each `from_bytes` was given, which kernels read in place of its result."""
        self.sources: dict[Operation, Operation] = {}
        """For each op that the program did not have, the one that it stands for."""
        self._positions = {op: position for position, op in enumerate(program.walk())}
        self._bodies: dict[Hashable, lect.Block] = {}
        self._kernels: dict[Operation, lect.Attribute] = {}

    def origin(self, source: Operation) -> Origin:
        return Origin.get(self.ir_context, source.name, self._positions[source])

    def outlined(self, op: Operation, source: Operation) -> lect.Attribute:
        """The function that holds a formula, a loop kernel or the call of a routine."""
        if op not in self._kernels:
            block = lect.Block(types_of(op.operands))
            copy = builder(self.ir_context, block).clone(op)
            copy.set_operands(block.arguments)
            if op.definition is ops.launch and self.machine.check_bounds:
                copy.set_attribute("checked", True)
            name = kernel_name([self.origin(source)])
            self._kernels[op] = self.functions.add(name, block, copy.results)
        return self._kernels[op]

    def body(self, op: Operation, kernel: lect.Kernel | None) -> lect.Block | None:
        if op.definition is None or op.definition.signature.regions:
            return None
        regions = [region.structure() for region in op.regions]
        key = (kernel, op.kind, *types_of(op.operands), *op.attributes.items(), *regions)
        if key in self._bodies:
            return self._bodies[key]
        with LoweringContext(self.machine).implicit() as context:
            instance = kernel.trace(op, context) if kernel else op.definition.instance(op)
        if instance.body is not None and instance.own_symbols:
            # The sizes that this op learns from its data have names of their own.
            body = lect.Block(types_of(op.operands))
            inside = builder(self.ir_context, body)
            results = inside.inline(instance.body, body.arguments, instance.symbols_of(op))
            self.ir_context.foundation.terminate(inside, results)
            return body
        if instance.body is not None:
            self._bodies[key] = instance.body
        return instance.body


class _Caller:
    """Appends lowered ops to one block. `source` is the program's op whose body is being read."""

    def __init__(self, lowering: _Lowering, block: lect.Block) -> None:
        self._lowering, self._block = lowering, block
        self._required: set[Size] = set()
        self._repeats = Repeats(lowering.statics)

    def block(
        self, block: lect.Block, values: _Values, source: Operation | None, depth: int
    ) -> list[Value[Any]]:
        for op in block:
            if op is block.terminator:
                break
            if source is None and any(inner.has(ops.Unchecked) for inner in op.walk()):
                raise op.error("nothing checks a loop kernel, so only a lect.Kernel may give one")
            results = self._op(op, values, source or self._lowering.sources.get(op, op), depth)
            values.update(zip(op.results, results, strict=True))
        return [values[value] for value in returned(block)]

    def _op(
        self, op: Operation, values: _Values, source: Operation, depth: int
    ) -> Sequence[Value[Any]]:
        lowering, operands = self._lowering, [values[operand] for operand in op.operands]
        if op.definition is alias_bytes and operands[0] in lowering.record_bytes:
            return [lowering.record_bytes[operands[0]]]
        if op.has(lect.ConstantLike):
            return self._clone(op, values, source)
        if assertion := op.interface(lect.AssertionLike):
            self._require(assertion.size, assertion.message, source)
            return []
        is_alias = op.definition in (ops.materialize, alias_bytes)
        if is_alias or op.definition in (ops.launch, ops.call) or _is_real_formula(op):
            if (results := self._repeats.earlier(op, operands)) is None:
                results = (
                    self._clone(op, values, source)
                    if is_alias
                    else self._invoke(op, operands, source)
                )
                self._repeats.record(op, operands, results)
            return results
        constants = frozenset(v for v in op.operands if values[v] in lowering.statics)
        machine = lowering.machine
        if machine.is_foreign and len(constants) == len(set(op.operands)):
            machine = replace(machine, features=frozenset())
        with LoweringContext(machine, constants).implicit() as context:
            kernel = op.ir_context.kernels(lowering.target).choose(op, context)
        body = lowering.body(op, kernel) if kernel is None or kernel.is_traced else None
        if op.definition and (kernel or body is None):
            for condition in op.definition.instance(op).conditions():
                self._require(condition.size, condition.message, source)
        if body is not None:
            if depth > _MAX_NESTING:
                raise source.error(f"its kernel for {lowering.target} needs itself", LectError)
            arguments = dict(zip(body.arguments, operands, strict=True))
            return self.block(body, arguments, source, depth + 1)
        if kernel is None and (kind := next((k for t, k in _CONTROL if op.has(t)), None)):
            return self._control(op, kind, values, source, depth)
        kernel = kernel or op.ir_context.kernels("reference").choose(op)
        if kernel is None:
            raise op.error(f"has neither a body nor a kernel for {lowering.target}", LectError)
        results = self._host(op, kernel, values, source, depth)
        if op.definition is from_bytes:
            lowering.record_bytes[results[0]] = operands[0]
            lowering.statics.update(results if constants else ())
        return results

    def _clone(self, op: Operation, values: _Values, source: Operation) -> Sequence[Value[Any]]:
        copy = self._builder(source).clone(op, values)
        self._lowering.statics.visit(copy)
        return copy.results

    def _builder(self, source: Operation) -> lect.Builder:
        return lect.Builder(source.ir_context, self._block, location=source.location)

    def _require(self, size: Size, message: str, source: Operation) -> None:
        if size not in self._required and not sizes.nonnegative(size):
            self._required.add(size)
            message = message if source.has(lect.AssertionLike) else f"{source.name}: {message}"
            add_guard(self._builder(source), size, message)

    def _invoke(
        self, op: Operation, operands: Sequence[Value], source: Operation
    ) -> Sequence[Value[Any]]:
        lowering = self._lowering
        for extent in dict.fromkeys(n for result in op.results for n in result.type.shape):
            self._require(extent, f"the size {extent} would be negative", source)
        attributes = {
            "callee": lowering.outlined(op, source),
            "origins": [lowering.origin(source)],
            "tied": op.attribute("tied"),
        }
        invocation = self._builder(source).create(
            invoke, operands, types_of(op.results), attributes
        )
        lowering.statics.visit(invocation)
        return invocation.results

    def _control(
        self, op: Operation, kind: lect.OpDefinition, values: _Values, source: Operation, depth: int
    ) -> Sequence[Value[Any]]:
        operands, attributes = self._with_bodies(op, values, source, depth)
        if kind is control.loop:
            attributes["carried"] = len(op.operands) - 2
        create = self._builder(source).create
        return create(kind, operands, types_of(op.results), attributes).results

    def _host(
        self, op: Operation, kernel: lect.Kernel, values: _Values, source: Operation, depth: int
    ) -> Sequence[Value[Any]]:
        operands, attributes = self._with_bodies(op, values, source, depth)
        inside = lect.Block()
        results = builder(op.ir_context, inside).clone(op, values).results
        op.ir_context.foundation.terminate(builder(op.ir_context, inside), results)
        kernels = host_kernels(op, self._lowering.target)
        attributes["kernel"] = next(name for name in kernels if kernels[name] is kernel)
        create = self._builder(source).create
        return create(
            host, operands, types_of(results), attributes, [lect.Region([inside])]
        ).results

    def _with_bodies(
        self, op: Operation, values: _Values, source: Operation, depth: int
    ) -> tuple[list[Value[Any]], dict[str, Any]]:
        """The operands and attributes for an op between segments, whose regions are functions."""
        regions = () if op.has(lect.LowLevel) else op.regions
        used = dict.fromkeys(value for region in regions for value in region.captures())
        captured = [value for value in used if not constant_of(values[value])]
        constants = {value: values[value] for value in used if constant_of(values[value])}
        bodies = [self._outline(r.block, captured, constants, op, source, depth) for r in regions]
        attributes: dict[str, Any] = {"origin": self._lowering.origin(source)}
        if bodies:
            attributes["bodies"] = bodies
        return [values[value] for value in (*op.operands, *captured)], attributes

    def _outline(
        self,
        region: lect.Block,
        captured: Sequence[Value],
        constants: _Values,
        op: Operation,
        source: Operation,
        depth: int,
    ) -> lect.Attribute:
        """A region as a function, which has its own copies of the constants."""
        parameters = (*region.arguments, *captured)
        block = lect.Block(types_of(parameters))
        caller = _Caller(self._lowering, block)
        values = dict(zip(parameters, block.arguments, strict=True))
        for value, constant in constants.items():
            assert constant.op is not None
            (values[value],) = caller._clone(constant.op, {}, source)
        results = caller.block(region, values, None if source is op else source, depth)
        stem = kernel_name([self._lowering.origin(source)])
        return self._lowering.functions.add(f"{stem}_body", block, results)


def _is_real_formula(op: Operation) -> bool:
    """Targets have no complex arithmetic, so a formula with any runs on the host."""
    if op.definition not in ops.FORMULAS:
        return False
    inside = (inner for top in op.regions[0].block for inner in top.walk())
    return not any(result.type.kind == "c" for inner in inside for result in inner.results)
