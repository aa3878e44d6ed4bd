"""Checks that IR keeps its rules."""

from __future__ import annotations

from lect.errors import LectError
from lect.ir.interfaces import IsolatedFromAbove, NoTerminator, Terminator
from lect.ir.operation import Operation, Value


def verify(op: Operation) -> None:
    """Raises a `VerificationError` at the first op that breaks a rule."""
    _verify(op, set())


def _verify(op: Operation, visible: set[Value]) -> None:
    for operand in op.operands:
        if operand not in visible:
            raise op.error("uses a value that is not defined before it")
    if op.next is not None and op.has(Terminator):
        raise op.error("must be the last op of its block")
    for region in op.regions:
        inner = set() if op.has(IsolatedFromAbove) else visible
        for block in region.blocks:
            inner.update(block.arguments)
            for child in block:
                _verify(child, inner)
                inner.update(child.results)
            if op.definition and not op.has(NoTerminator) and block.terminator is None:
                raise op.error("has a block that does not end in a terminator")
            inner.difference_update(block.arguments, *(child.results for child in block))
    if op.definition:
        try:
            op.definition.verify(op)
        except LectError as error:
            raise error if error.location else op.error(error.message) from None
