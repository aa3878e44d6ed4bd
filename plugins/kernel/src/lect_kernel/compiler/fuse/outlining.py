"""Rewrites a lowered program with one function for each distinct fused kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import lect
from lect import Operation, Value
from lect_builtin import SymbolRefAttr
from lect_kernel.compiler import ops
from lect_kernel.compiler.functions import Functions, builder, kernel_name, types_of
from lect_kernel.compiler.fuse.bodies import Blame, FusionSignature, write_launch
from lect_kernel.compiler.fuse.dataflow import Dataflow, is_packed
from lect_kernel.compiler.fuse.grouping import StageGroup
from lect_kernel.compiler.fuse.ordering import fused_order
from lect_kernel.compiler.statics import StaticValues
from lect_kernel.language.ops import fault

_Filler = Callable[[lect.Block], tuple[Sequence[Value], list[Blame]]]
"""Fills a function's block. Gives its results, and what each fault code stands for."""


def fuse(program: lect.Program, on_scheduled: Callable[[Operation], None] | None = None) -> None:
    """`on_scheduled` is called with the function of each loop kernel, which needs no schedule."""
    functions = Functions(program)
    lowered, callers, statics = functions.kernels(), [*functions.callers()], StaticValues(functions)
    for block in callers:
        for op in block:
            statics.visit(op)
    functions.remove(lowered)
    outlined: dict[Hashable, tuple[SymbolRefAttr, list[Blame]]] = {}
    for block in callers:
        _Outliner(block, Dataflow(block, lowered, statics), functions, outlined, on_scheduled).run()


class _Outliner:
    def __init__(
        self,
        block: lect.Block,
        flow: Dataflow,
        functions: Functions,
        outlined: dict[Hashable, tuple[SymbolRefAttr, list[Blame]]],
        on_scheduled: Callable[[Operation], None] | None,
    ) -> None:
        self._on_scheduled = on_scheduled
        self._block, self._flow, self._functions, self._outlined = block, flow, functions, outlined
        self._items = fused_order(block, flow)
        signatures = [item for item in self._items if isinstance(item, FusionSignature)]
        groups = [item for item in self._items if isinstance(item, StageGroup)]
        signatures += [stage.signature for group in groups for stage in group.stages]
        self._readers = Counter(value for signature in signatures for value in signature.inputs)
        fused = [op for signature in signatures for op in signature.ops]
        self._working = {_origin(op) for op in fused if not flow.is_view(op)}
        self._looping = {_origin(op) for op in fused if self._has_loops(op)}
        self._replacements: list[tuple[Value, Value]] = []

    def run(self) -> None:
        for item in self._items:
            if isinstance(item, Operation):
                self._block.insert(item)
            elif isinstance(item, StageGroup):
                self._add_stages(item)
            elif self._flow.is_call(item.cluster.root):
                self._add_call(item)
            else:
                self._add_launch(item)
        for old, new in self._replacements:
            old.replace_with(new)
        for op in reversed(self._flow.kernels):
            op.erase()
        for op in self._block:
            if op.has(lect.ConstantLike) and not op.result.is_used:
                op.erase()

    def _add_call(self, signature: FusionSignature) -> None:
        root, results = signature.cluster.root, signature.cluster.results
        call = self._flow.kernels[root]

        def fill(block: lect.Block) -> tuple[Sequence[Value], list[Blame]]:
            op = Operation(call.kind, block.arguments, types_of(results), call.attributes)
            return block.insert(op).results, []

        self._invoke(call, fill, root.operands, results, [root])

    def _add_launch(self, signature: FusionSignature) -> None:
        cluster = signature.cluster
        launch = self._flow.kernels[cluster.launch or cluster.root]

        def fill(block: lect.Block) -> tuple[Sequence[Value], list[Blame]]:
            body, create = write_launch(signature), builder(launch.ir_context, block).create
            types, regions = types_of(cluster.results), [lect.Region([body.block])]
            attributes = {**launch.attributes, "checked": None}
            op = create(ops.parallel, block.arguments, types, attributes, regions)
            return op.results, body.faults

        updated = self._flow.destinations.get(cluster.root)
        inputs = signature.inputs if updated is None else [*signature.inputs, updated]
        self._invoke(signature.key, fill, inputs, cluster.results, signature.ops)

    def _add_stages(self, group: StageGroup) -> None:
        results = group.results
        reads = Counter(value for stage in group.stages for value in stage.signature.inputs)
        inputs = [value for value in reads if value not in results]
        stored = [v for v in results if v in self._flow.materialized or self._readers[v] > reads[v]]
        positions = {value: at for at, value in enumerate([*inputs, *results])}
        key = (
            *[(s.signature.key, *map(positions.get, s.signature.inputs)) for s in group.stages],
            *map(positions.get, stored),
            *group.rows,
        )
        fused = [op for stage in group.stages for op in stage.signature.ops]
        if stored:
            self._invoke(key, partial(_fill_stages, group, inputs, stored), inputs, stored, fused)

    def _invoke(
        self,
        key: Hashable,
        fill: _Filler,
        inputs: Sequence[Value[Any]],
        results: Sequence[Value[Any]],
        fused: Sequence[Operation],
    ) -> None:
        # A matmul that ends in a reshape is not also part of the kernel that reads through that.
        own = [op for op in fused if not self._flow.is_view(op) or _origin(op) not in self._working]
        origins = sorted({*map(_origin, own or fused)}, key=lambda origin: origin.position)
        looping = {_origin(op) for op in fused if self._has_loops(op)}
        key = key, *types_of([*inputs, *results])
        if key not in self._outlined:
            block = lect.Block(types_of(inputs))
            given, faults = fill(block)
            packed = [a for a, v in zip(block.arguments, inputs, strict=True) if is_packed(v)]
            callee = self._functions.add(kernel_name(origins), block, given, packed)
            self._outlined[key] = callee, faults
            if self._on_scheduled and (op := given[0].op) and op.definition is ops.parallel:
                self._on_scheduled(self._functions[callee.to_python()])
        callee, faults = self._outlined[key]
        ctx = self._functions.ir_context
        blamed = [ops.Fault.get(ctx, _origin(fused[at]), check) for at, check in faults]
        attributes = {
            "callee": callee,
            "origins": origins,
            "assists": [o for o in origins if o in self._looping and o not in looping] or None,
            "faults": blamed or None,
            "tied": fused[0] in self._flow.destinations or None,
        }
        at_end = lect.Builder(ctx, self._block, location=fused[0].location)
        invocation = at_end.create(ops.invoke, inputs, types_of(results), attributes)
        self._replacements += zip(results, invocation.results, strict=True)

    def _has_loops(self, op: Operation) -> bool:
        formula = self._flow.formulas.get(op)
        return formula is None or formula.reduces or formula.steps is not None


def _fill_stages(
    group: StageGroup, inputs: Sequence[Value], stored: Sequence[Value], block: lect.Block
) -> tuple[Sequence[Value], list[Blame]]:
    values = dict(zip(inputs, block.arguments, strict=True))
    ctx = stored[0].type.ir_context
    create = builder(ctx, block).create
    faults: list[Blame] = []
    first_op = 0
    for stage, rows, steps in zip(group.stages, group.rows, group.steps, strict=True):
        attributes = {
            "shape": None if stage.shape == stage.result.type.shape else stage.shape,
            "rows": rows or None,
            "steps": steps,
        }
        operands = [values[value] for value in stage.signature.inputs]
        formula = lect.Block(types_of(operands))
        inside = builder(ctx, formula)
        ctx.foundation.terminate(inside, inside.inline(stage.body.block, formula.arguments))
        regions = [lect.Region([formula])]
        op = create(ops.stage, operands, types_of(stage.results), attributes, regions)
        values.update(zip(stage.results, op.results, strict=True))
        for inner in op.walk() if faults else ():
            if inner.definition is fault:
                inner.set_attribute("code", len(faults) + inner.attribute("code"))
        faults += [Blame(first_op + at, check) for at, check in stage.body.faults]
        first_op += len(stage.signature.ops)
    return [values[value] for value in stored], faults


def _origin(op: Operation) -> ops.Origin:
    origin: ops.Origin = op.attribute("origins")[0]
    return origin
