"""The place where new ops go."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar, Token
from typing import Any, Self

from lect.errors import LectError
from lect.ir.cloning import Cloner
from lect.ir.context import IrContext
from lect.ir.op_kind import OpDeclaration
from lect.ir.operation import NO_ATTRIBUTES, Block, Operation, Region, Value
from lect.ir.types import Type
from lect.location import Location, caller_location
from lect.sizes import Size

active_builder: ContextVar[Builder | None] = ContextVar("builder", default=None)


class Builder:
    """Inserts ops at the end of a block, or in front of one of its ops.

    Inside `with builder:` every op that is called goes there. Ops get `location`, or else the
    line of Python that made them.
    """

    ir_context: IrContext
    block: Block
    location: Location | None

    def __init__(
        self,
        ctx: IrContext,
        block: Block,
        before: Operation | None = None,
        location: Location | None = None,
    ) -> None:
        self.ir_context = ctx
        self.block = block
        self.before = before
        self.location = location
        self._entered: list[Token[Builder | None]] = []

    @classmethod
    def at(cls, op: Operation) -> Self:
        """A builder for ops that go in front of `op`, and have its location."""
        if op.parent is None:
            raise op.error("is not in a block")
        return cls(op.ir_context, op.parent, op, op.location)

    @staticmethod
    def current() -> Builder:
        """The builder that ops go to now: that of the trace, the rewrite or the `with`."""
        builder = active_builder.get()
        if builder is None:
            raise LectError("ops can be built only while a function is traced, or in a Builder")
        return builder

    def __enter__(self) -> Self:
        self._entered.append(active_builder.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        active_builder.reset(self._entered.pop())

    def insert(self, op: Operation) -> Operation:
        """Puts an op here, taking it from wherever it was."""
        return self.block.insert(op, self.before)

    def create(
        self,
        op: OpDeclaration | str,
        operands: Sequence[Value] = (),
        result_types: Sequence[Type] = (),
        attributes: Mapping[str, Any] | None = None,
        regions: Sequence[Region] = (),
        successors: Sequence[Block] = (),
    ) -> Operation:
        """Inserts an op exactly as given: nothing is inferred, and nothing checked."""
        ctx = self.ir_context
        converted = NO_ATTRIBUTES
        if attributes:
            convert = ctx.foundation.attribute
            converted = {name: convert(v) for name, v in attributes.items() if v is not None}
        location = caller_location() if self.location is None else self.location
        return self.block.insert(
            Operation(
                ctx.op_kind(op), operands, result_types, converted, regions, successors, location
            ),
            self.before,
        )

    def clone(self, op: Operation, values: Mapping[Value, Value] | None = None) -> Operation:
        """Inserts a copy of an op and its regions, which uses `values[v]` wherever it uses `v`."""
        used = (v for inner in op.walk() for v in inner.operands)  # `values` may be far larger.
        copy = Cloner({v: values[v] for v in used if v in values} if values else None).op(op)
        copy.location = self.location or copy.location
        return self.insert(copy)

    def inline(
        self, block: Block, arguments: Sequence[Value], symbols: Mapping[str, Size] | None = None
    ) -> list[Value[Any]]:
        """Copies a block's ops here, and gives the values that its terminator would."""
        mapping = dict(zip(block.arguments, arguments, strict=True))
        cloner = Cloner(mapping, location=self.location, symbols=symbols)
        terminator = block.terminator
        for op in block:
            if op is not terminator:
                self.insert(cloner.op(op))
        return [cloner.values.get(v, v) for v in terminator.operands] if terminator else []
