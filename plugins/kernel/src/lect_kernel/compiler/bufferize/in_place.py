"""Updates in place. A `tied` invocation writes its result into its last operand, its destination.

`insert_copies` runs once the order of the kernels is final, and gives each update a destination
that nothing reads afterwards. From then on a result and its destination can be one buffer.
A destination from outside the segment may yet be shared when the plan runs, and is copied then.

    y = update(exp(x))      in place
    y = update(x)           on a copy, since x is the caller's; in place if x is state
    t = exp(x); y = update(t); z = y - t      on a copy, since t is needed again
"""

from __future__ import annotations

from typing import Any

import lect
from lect import Operation, Value
from lect_kernel.compiler import ops
from lect_kernel.compiler.functions import Functions, builder
from lect_kernel.compiler.fuse.dataflow import is_packed
from lect_kernel.compiler.statics import StaticValues
from lect_kernel.language.emitter import Emitter
from lect_kernel.language.indices import own_indices
from lect_kernel.language.memory import Memory


def insert_copies(program: lect.Program) -> None:
    functions = Functions(program)
    blocks = [block for block in functions.callers() if any(map(ops.destination, block))]
    if not blocks:
        return
    statics, copies, state = StaticValues(functions), _Copies(functions), program.state
    borrowed = {value for name, value in program.inputs.items() if name not in state}
    for block in functions.callers():
        for op in block:
            statics.visit(op)
    for block in blocks:
        earlier: set[Operation] = set()
        for op in block:
            earlier.add(op)
            if (value := ops.destination(op)) is None:
                continue
            is_borrowed = value in statics or value in borrowed
            if is_borrowed or value.other_user(earlier) or value in op.operands[:-1]:
                copy = copies.before(op, value, is_mutable=op.result not in statics)
                op.set_operands([*op.operands[:-1], copy.result])
                earlier.add(copy)


class _Copies:
    """Kernels that copy a tensor, one for each type."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._callees: dict[tuple[lect.Type, bool], lect.Attribute] = {}

    def before(self, op: Operation, value: Value[Any], is_mutable: bool) -> Operation:
        if (key := (value.type, is_packed(value))) not in self._callees:
            self._callees[key] = self._define(*key)
        attributes = {
            "callee": self._callees[key],
            "origins": op.attribute("origins"),
            "assists": op.attribute("origins"),
            "mutable": is_mutable or None,
        }
        return lect.Builder.at(op).create(ops.invoke, [value], [value.type], attributes)

    def _define(self, type: lect.ShapedType, packed: bool) -> lect.Attribute:
        ctx, block = self._functions.ir_context, lect.Block([type])
        with Emitter(ctx) as emitter:
            source = Memory(emitter.block.add_argument(type))
            emitter.give(source.read(own_indices(type.shape)).value)
        formula = [lect.Region([emitter.block])]
        stage = builder(ctx, block).create(ops.stage, block.arguments, [type], None, formula)
        return self._functions.add("copy", block, stage.results, block.arguments if packed else ())
