"""Replaces calls with the functions that they call."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence

from lect import sizes
from lect.errors import LectError
from lect.ir.builder import Builder
from lect.ir.function_interfaces import FunctionLike, IndirectCallLike
from lect.ir.op_interfaces import CallLike, FunctionReference
from lect.ir.operation import Block, Operation, Value
from lect.ir.scopes import bind_symbols, mentioned_symbols, named_function
from lect.ir.types import Type
from lect.passes.base import Pass
from lect.passes.cleanup import remove_unused_functions
from lect.program import ENTRY, Program
from lect.rewriting.editing import editable_ops, erase_unused, ops_between

_MAX_ADDED_OPS = 1_000_000


class Inline(Pass):
    """Inlines every call whose callee is known, and removes the private functions left unused."""

    name = "inline"

    def run(self, program: Program, target: str | None) -> bool:
        functions, changed = program.functions, False
        callers = [f for name, f in functions.items() if name == ENTRY or not f.is_private]
        if len(functions) > 1:
            _check_growth(callers, functions)
        for caller in callers:
            changed |= _inline_into(caller, functions)
        return remove_unused_functions(program) or changed


def _check_growth(callers: Sequence[FunctionLike], functions: Mapping[str, FunctionLike]) -> None:
    """Forty functions that each call the one before twice would become 2^40 ops."""
    # For each op of a function, the function that it names, if any.
    named = {n: [*map(named_function, editable_ops(f.subject))] for n, f in functions.items()}
    counts: dict[str | None, int] = {}
    pending = [(caller.name, False) for caller in callers]
    while pending:
        name, is_ready = pending.pop()
        if is_ready:
            counts[name] = sum(1 + counts.get(callee, 0) for callee in named[name])
        elif name not in counts:
            counts[name] = 0  # So it stays within a cycle, which is another error.
            pending += [(name, True), *[(n, False) for n in named[name] if n and n in named]]
    if sum(counts[c.name] - len(named[c.name]) for c in callers) > _MAX_ADDED_OPS:
        largest = max(callers, key=lambda caller: counts[caller.name])
        message = f"inlining the calls of @{largest.name} would add over {_MAX_ADDED_OPS:,} ops"
        raise LectError(message, largest.subject.location)


def _inline_into(caller: FunctionLike, functions: Mapping[str, FunctionLike]) -> bool:
    changed = False
    # The calls being expanded, each with the ops that it has left. A function may be active twice
    # with different functions as its arguments: that is not recursion.
    active: dict[tuple[Hashable, ...], Iterator[Operation]] = {
        (caller.name,): iter(editable_ops(caller.subject))
    }
    while active:
        for op in active[next(reversed(active))]:
            name, arguments = _callee(op)
            callee = functions.get(name) if name else None
            if callee is None or len(callee.subject.regions[0].blocks) != 1:
                continue
            key = (name, *filter(None, map(_function_name, arguments)))
            if key in active or callee.subject is caller.subject:
                chain = " -> ".join(f"@{call[0]}" for call in (*active, key))
                raise op.error(f"a recursive call cannot be inlined: {chain}", LectError)
            active[key] = iter(_expand(op, callee.block, arguments))
            changed = True
            break
        else:
            active.popitem()
    return changed


def _callee(op: Operation) -> tuple[str | None, Sequence[Value]]:
    if call := op.interface(CallLike):
        return call.callee, op.operands
    if op.has(IndirectCallLike):
        return _function_name(op.operands[0]), op.operands[1:]
    return None, ()


def _function_name(value: Value) -> str | None:
    reference = value.op and value.op.interface(FunctionReference)
    return reference.function if reference else None


def _expand(call: Operation, body: Block, arguments: Sequence[Value]) -> list[Operation]:
    """Replaces `call` with a copy of `body`, and gives the new ops. They keep their locations."""
    assert call.parent is not None
    start, operands = call.previous, call.operands
    builder = Builder(call.ir_context, call.parent, call)
    values = splice(builder, body, arguments, [result.type for result in call.results])
    created = [op for new in ops_between(start, call) for op in (new, *editable_ops(new))]
    for op in created:
        op.location = (op.location or call.location).absorbing([call.location])
    call.replace_with(values)
    erase_unused([operand for operand in operands if _function_name(operand)])
    return created


def splice(
    builder: Builder, body: Block, arguments: Sequence[Value], results: Sequence[Type]
) -> list[Value]:
    """Builds a function's body in the sizes of one call of it, and gives what it returns."""
    symbols = bind_symbols(
        [value.type for value in (*body.arguments, *(body.last.operands if body.last else ()))],
        [*[value.type for value in arguments], *results],
    )
    inside = set[str]().union(*[mentioned_symbols(inner) for op in body for inner in op.walk()])
    symbols.update({name: sizes.fresh() for name in sorted(inside - symbols.keys())})
    return builder.inline(body, arguments, symbols)
