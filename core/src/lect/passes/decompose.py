"""Replaces ops with the ops that they are made of."""

from __future__ import annotations

from collections.abc import Hashable

from lect.errors import LectError
from lect.ir.operation import Operation
from lect.ops.instance import Instance
from lect.passes.base import Pass
from lect.program import Program
from lect.rewriting.editing import editable_ops

_DEEPEST = 64


class Decompose(Pass):
    """Replaces ops with their bodies, or with a target's own rules, until only primitives remain.

    A target's rule is a traced kernel that builds no `LowLevel` op.
    """

    name = "decompose"

    def run(self, program: Program, target: str | None) -> bool:
        kernels = program.ir_context.kernels(target) if target else None
        traced: dict[Hashable, Instance] = {}

        def rule(op: Operation) -> Instance | None:
            if op.definition is None or op.definition.signature.regions:
                return None
            kernel = kernels.select(op) if kernels else None
            if kernel and kernel.is_traced:
                types = [value.type for value in (*op.operands, *op.results)]
                key = (kernel, *types, *op.attributes.items(), *op.regions)
                if key not in traced:
                    traced[key] = kernel.trace(op)
                if not traced[key].is_primitive:
                    return traced[key]
            instance = op.definition.instance(op)
            return None if instance.is_primitive else instance

        changed = False
        pending = [(op, 0) for op in reversed(editable_ops(program.module))]
        while pending:
            op, depth = pending.pop()
            if instance := rule(op):
                if depth == _DEEPEST:
                    raise op.error("decomposes into itself without end", LectError)
                created = [o for new in instance.inline(op) for o in (new, *editable_ops(new))]
                pending += [(new, depth + 1) for new in reversed(created)]
                changed = True
        return changed
