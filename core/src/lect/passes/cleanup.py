"""Folding, normal forms and dead code, for any dialect."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Any

from lect import sizes
from lect.ir.op_interfaces import AssertionLike, ConstantLike, Symbol
from lect.ir.operation import Operation
from lect.ir.scopes import defined_symbols, mentioned_symbols, named_function
from lect.ir.storage import exact_key
from lect.passes.base import Pass
from lect.program import ENTRY, Program
from lect.rewriting.editing import editable_ops, is_unused
from lect.rewriting.folding import Folder


class Fold(Pass):
    """Applies the folders of ops, and computes small pure ops whose operands are constants."""

    name = "fold"

    def run(self, program: Program, target: str | None) -> bool:
        return Folder(program).sweep(editable_ops(program.module))


class Normalize(Pass):
    """Gives attributes their normal form, which an op from a text may lack."""

    name = "normalize"

    def run(self, program: Program, target: str | None) -> bool:
        changes: dict[Hashable, dict[str, Any]] = {}
        for op in editable_ops(program.module):
            if (definition := op.definition) and definition.normalizers:
                key = (op.kind, *[value.type for value in op.operands], *op.attributes.items())
                if key not in changes:
                    old = definition.keywords(op)
                    new = definition.normal_keywords(op, old).items()
                    changes[key] = {n: v for n, v in new if exact_key(v) != exact_key(old[n])}
                for name, value in changes[key].items():
                    op.set_attribute(name, value)
        return any(changes.values())


class DeadCode(Pass):
    """Removes unused pure ops, conditions that always hold, and unused private functions."""

    name = "dce"

    def run(self, program: Program, target: str | None) -> bool:
        changed = _remove_dead_ops(editable_ops(program.module))
        return remove_unused_functions(program) or changed


def _remove_dead_ops(ops: list[Operation]) -> bool:
    changed = False
    needed: set[str] = set()
    unread: list[Operation] = []  # Live ops whose symbols are not yet in `needed`: few need them.
    for op in reversed(ops):
        dead = is_unused(op)
        if dead and (symbols := defined_symbols(op)):
            needed.update(*[mentioned_symbols(inner) for live in unread for inner in live.walk()])
            unread.clear()
            dead = needed.isdisjoint(symbols)
        elif not op.results and (assertion := op.interface(AssertionLike)):
            dead = sizes.nonnegative(assertion.size)
        if dead:
            op.erase()
            changed = True
        else:
            unread.append(op)
    return changed


def remove_unused_functions(program: Program) -> bool:
    top = [op for block in program.module.regions[0].blocks for op in block]
    unused = {s.name: op for op in top if (s := op.interface(Symbol)) and s.is_private}
    unused.pop(ENTRY, None)
    private = set(unused.values())
    pending = [op for op in top if op not in private]
    while pending and unused:
        for op in pending.pop().walk():
            pending += [unused.pop(name) for name in _references(op, unused) if name in unused]
    for op in unused.values():
        op.erase()
    return bool(unused)


def _references(op: Operation, names: dict[str, Operation]) -> list[str]:
    if function := named_function(op):
        return [function]
    # Any other op may name a function in an attribute that only its text lets us look into.
    text = "" if op.has(ConstantLike) else " ".join(map(str, op.attributes.values()))
    return list(names) if '@"' in text else re.findall(r"@([\w$.]+)", text)
