"""Checks that IR keeps its rules."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from lect.errors import LectError, suggestion
from lect.ir.cloning import with_symbols
from lect.ir.dominance import dominator_tree
from lect.ir.function_interfaces import FunctionLike
from lect.ir.op_interfaces import (
    CallLike,
    FunctionReference,
    IsolatedFromAbove,
    NoTerminator,
    Symbol,
    SymbolTable,
    Terminator,
)
from lect.ir.operation import Block, Operation, Region, Value
from lect.ir.scopes import bind_symbols, named_function
from lect.ir.uniqued import Uniqued


def verify(op: Operation) -> None:
    """Raises a `VerificationError` at the first op that breaks a rule."""
    verifier = _Verifier(op)
    verifier.regions(op, set())
    verifier.op(op)


def _check_call(op: Operation, signature: Any) -> None:
    """Checks a call against a function type, whose size symbols the call may bind as it likes."""
    inputs, results = signature.inputs, signature.results
    actual = tuple([value.type for value in (*op.operands, *op.results)])
    declared = (*inputs, *results)
    if len(op.operands) != len(inputs) or actual != with_symbols(
        declared, bind_symbols(declared, actual)
    ):
        raise op.error(f"does not match the type {signature} of the function that it calls")


class _Verifier:
    def __init__(self, root: Operation) -> None:
        self._ctx = root.ir_context
        self._references: list[Operation] = []
        """The ops that name a function, and whose symbol table has not ended yet."""
        self._typed: set[Hashable] = set()
        """The kinds, types and attributes that have been found to suit each other."""

    def regions(self, op: Operation, visible: set[Value]) -> None:
        first_reference = len(self._references)
        if op.has(IsolatedFromAbove):
            visible = set()
        for region in op.regions:
            for block in region.blocks:
                self._block_shape(op, block)
            if len(region.blocks) > 1:
                self._control_flow(region, visible)
            elif region.blocks:
                block = region.blocks[0]
                if op.definition is None or op.has(SymbolTable):  # A graph: order means nothing.
                    visible.update(_values(block))
                self._block(block, visible)
                if not op.has(IsolatedFromAbove):
                    visible.difference_update(_values(block))
        if op.has(SymbolTable):
            _check_symbols(op, self._references[first_reference:])
            del self._references[first_reference:]

    def _block_shape(self, op: Operation, block: Block) -> None:
        self._same_context(op, [argument.type for argument in block.arguments])
        last, region = block.last, block.parent
        assert region is not None
        may_be_open = op.has(NoTerminator) or op.definition is None
        # An op that is not registered may be a terminator.
        ends = last is not None and (last.definition is None or last.has(Terminator))
        if not ends and not (may_be_open and len(region.blocks) == 1):
            raise op.error("has a block that does not end in a terminator")
        for successor in last.successors if last else ():
            assert last is not None
            if successor.parent is not region:
                raise last.error("branches to a block of another region")
            if successor is region.blocks[0]:
                raise last.error("branches to the entry block of its region")

    def _control_flow(self, region: Region, visible: set[Value]) -> None:
        tree = dominator_tree(region)
        pending = [(region.blocks[0], True)]
        while pending:
            block, entering = pending.pop()
            if entering:
                self._block(block, visible)
                pending += [(block, False), *[(child, True) for child in tree[block]]]
            else:
                visible.difference_update(_values(block))
        # No path leads to the other blocks, so every value of the region dominates them.
        unreachable = [block for block in region.blocks if block not in tree]
        if unreachable:
            values = [value for block in region.blocks for value in _values(block)]
            visible.update(values)
            for block in unreachable:
                self._block(block, visible)
            visible.difference_update(values)

    def _block(self, block: Block, visible: set[Value]) -> None:
        visible.update(block.arguments)
        op = block.first
        while op is not None:
            if not visible.issuperset(op.operands):
                raise _dominance_error(op, next(v for v in op.operands if v not in visible))
            if op.next is not None and (op.successors or Terminator in op.kind.interfaces):
                raise op.error("must be the last op of its block")
            if op.regions:
                self.regions(op, visible)
            self.op(op)
            visible.update(op.results)
            op = op.next

    def op(self, op: Operation) -> None:
        """The rules of the op's own definition."""
        kind = op.kind
        definition = kind.definition
        key = (
            kind,
            len(op.operands),
            *[value.type for value in op.operands + op.results],
            *op.attributes.items(),
        )
        if key not in self._typed:
            if kind.ir_context is not self._ctx:
                raise op.error("belongs to another context")
            self._same_context(op, [*[v.type for v in op.results], *op.attributes.values()])
            if CallLike in kind.interfaces or FunctionReference in kind.interfaces:
                self._references.append(op)
            elif not op.regions:
                self._typed.add(key)
        elif not (definition and (definition.verifiers or kind.checked_interfaces or op.regions)):
            return
        if definition is not None:
            try:
                definition.verify(op)
            except LectError as error:
                if error.location:
                    raise
                raise op.error(error.message, notes=error.notes) from error.__cause__

    def _same_context(self, op: Operation, items: Iterable[Uniqued]) -> None:
        for item in items:
            if item.ir_context is not self._ctx:
                raise op.error(f"holds {item!s:.60}, which belongs to another context")


def _values(block: Block) -> list[Value]:
    return [*block.arguments, *[result for op in block for result in op.results]]


def _dominance_error(op: Operation, value: Value) -> LectError:
    block = value.owner.parent if isinstance(value.owner, Operation) else value.owner
    what = f"its operand {op.operands.index(value)}"
    if value.type.ir_context is not op.ir_context:
        return op.error(f"{what} belongs to another context")
    if block is None:
        return op.error(f"{what} is the result of an op that has been erased")
    isolating, inner = None, op
    while inner.parent is not None and (outer := inner.parent_op) is not None:
        if inner.parent.parent is block.parent:
            if isolating:
                return op.error(f"{what} comes from outside {isolating.name}, which is isolated")
            if inner.parent is block:
                return op.error(f"{what} is used before it is defined")
            return op.error(f"{what} is defined in a block that does not dominate this one")
        isolating = isolating or (outer if outer.has(IsolatedFromAbove) else None)
        inner = outer
    return op.error(f"{what} is not defined in a region that holds this op")


def _check_symbols(table: Operation, references: Sequence[Operation]) -> None:
    symbols: dict[str, Operation] = {}
    for op in (op for region in table.regions for block in region.blocks for op in block):
        symbol = op.interface(Symbol)
        if symbol and symbols.setdefault(symbol.name, op) is not op:
            raise op.error(f"@{symbol.name} is defined twice")
    for op in references:
        name = named_function(op) or ""
        function = symbols[name].interface(FunctionLike) if name in symbols else None
        if function is None:
            raise op.error(f"there is no function @{name}{suggestion(name, symbols)}")
        if op.has(CallLike):
            _check_call(op, function.signature)
        elif op.result.type is not function.signature:
            raise op.error(f"must give {function.signature}, the type of @{name}")
