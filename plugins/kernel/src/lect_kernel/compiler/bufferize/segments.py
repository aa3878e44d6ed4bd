"""Gathers the kernels between host ops into segments, and the static ones into a setup."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import lect
from lect import Operation, Value
from lect_kernel.compiler import ops
from lect_kernel.compiler.bufferize import plan
from lect_kernel.compiler.bufferize.reuse import assign_slots, tied_roots
from lect_kernel.compiler.functions import Functions, require_stage, types_of
from lect_kernel.compiler.statics import StaticValues
from lect_kernel.language.ops import call
from lect_kernel.language.records import alias_bytes

_LEAST_PART_BYTES, _MOST_PARTS = 1 << 24, 16


def bufferize(program: lect.Program) -> None:
    functions = Functions(program)
    for function in functions.kernels().values():
        first, *_ = function.regions[0].block
        require_stage(first, first.definition in (ops.parallel, call), "schedule")
    for block in list(functions.callers()):
        _bufferize_block(block, StaticValues(functions))


def _bufferize_block(block: lect.Block, statics: StaticValues) -> None:
    for op in block:
        if op.definition is alias_bytes:  # A launch takes any buffer as plain memory.
            op.replace_with(op.operands)
    constants, setup, ends = [], [], []
    runs: list[list[Operation]] = [[]]
    for op in block:
        statics.visit(op)
        if op.has(lect.ConstantLike):
            constants.append(op)
        elif op.has(ops.EndsSegment) or op is block.terminator:
            ends.append(op)
            runs.append([])
        elif op.definition is ops.invoke and op.results[0] in statics:
            setup.append(op)
        else:
            require_stage(op, op.definition is ops.invoke or op.has(lect.AssertionLike), "lower")
            runs[-1].append(op)
    # Each part moves to the end of the block in turn, so the constants end up first.
    for op in constants:
        block.insert(op)
    for part in _parts_of_setup(setup):
        statics.update(_append_segment(plan.setup, block, part, [], _outputs(part)))
    for run, end in zip(runs, ends, strict=False):
        if run:
            inputs, outputs = _inputs(run, statics), _outputs(run)
            if (
                len(ends) == 1
            ):  # In the function's own order, the segment can be called in its place.
                inputs = [a for a in block.arguments if isinstance(a.type, lect.ShapedType)]
                outputs.sort(key=end.operands.index)
            _append_segment(plan.segment, block, run, inputs, outputs)
        block.insert(end)


def _parts_of_setup(setup: Sequence[Operation]) -> list[Sequence[Operation]]:
    """The pages of a file's weights are given back after each part, so few are resident twice.

    A part ends only where no later launch of the setup needs its intermediate values.
    """
    positions = {op: at for at, op in enumerate(setup)}
    makers = [[value.op for value in op.operands if value.op] for op in setup]
    reads = [sum(array.nbytes for array in lect.files.mapped_weights(ops)) for ops in makers]
    enough = max(_LEAST_PART_BYTES, sum(reads) // _MOST_PARTS)
    parts, start, read, needed_until = [], 0, 0, 0
    for at, op in enumerate(setup):
        users = [user for value in op.results for user in value.users]
        needed_until = max([needed_until, *(positions.get(user, 0) for user in users)])
        read += reads[at]
        if at == len(setup) - 1 or (read >= enough and needed_until <= at):
            parts.append(setup[start : at + 1])
            start, read = at + 1, 0
    return parts


def _inputs(run: Sequence[Operation], statics: StaticValues) -> list[Value[Any]]:
    inside, read = set(run), dict.fromkeys(value for op in run for value in op.operands)
    return [value for value in read if value.op not in inside and value not in statics]


def _outputs(run: Sequence[Operation]) -> list[Value[Any]]:
    inside = set(run)
    return [value for op in run for value in op.results if value.other_user(inside)]


def _append_segment(
    kind: lect.OpDefinition,
    block: lect.Block,
    run: Sequence[Operation],
    inputs: Sequence[Value[Any]],
    outputs: Sequence[Value[Any]],
) -> Sequence[Value[Any]]:
    """Replaces invocations and guards with a segment, and gives its results."""
    invokes = [op for op in run if op.definition is ops.invoke]
    roots, positions = tied_roots(invokes), {value: at for at, value in enumerate(inputs)}
    # An input that is updated comes back as a result, used or not: that tells the caller.
    updated = {root: value for value, root in roots.items() if root in positions}
    outputs = list(dict.fromkeys([*outputs, *updated.values()]))
    stored = [roots.get(value, value) for value in outputs]
    ctx, body = run[0].ir_context, lect.Block(types_of([*inputs, *outputs]))
    buffers = dict(zip(stored, body.arguments[len(inputs) :], strict=True))
    buffers |= dict(zip(inputs, body.arguments, strict=False))
    slots = assign_slots(invokes, set(stored))
    for op in run:
        if op.definition is not ops.invoke:
            body.insert(op)
            continue
        create = lect.Builder(ctx, body, location=op.location).create
        for value in op.results:
            if value in slots:
                buffers[value] = create(
                    plan.allocate, (), [value.type], {"slot": slots[value]}
                ).result
        used = op.operands if ops.destination(op) else (*op.operands, *op.results)
        operands = [buffers.get(roots.get(value, value), value) for value in used]
        attributes = {**op.attributes, "inputs": len(used) - len(op.results), "mutable": None}
        create(plan.launch, operands, (), attributes)
    at_end = lect.Builder(ctx, block, location=lect.Location())
    ties = {"ties": [positions.get(value) for value in stored]} if updated else None
    results = at_end.create(kind, inputs, types_of(outputs), ties, [lect.Region([body])]).results
    for old, new in zip(outputs, results, strict=True):
        old.replace_with(new)
    for op in reversed(invokes):
        op.erase()
    return results
