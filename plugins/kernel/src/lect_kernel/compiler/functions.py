"""The functions of a lowered program: kernels, and the callers that invoke them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import lect
from lect import LectError, Operation, Size, Value
from lect_builtin import FunctionType, SymbolRefAttr
from lect_kernel.compiler.ops import PACKED, EndsSegment, Origin, invoke

_NAMED_OPS = 3  # A kernel is named after the first of its ops.


class Functions:
    def __init__(self, program: lect.Program) -> None:
        self.ir_context = program.ir_context
        self._main = program.main.block
        self._module = program.module.regions[0].block
        self._by_name: dict[str, Operation] = {
            name: function.subject for name, function in program.functions.items()
        }
        self._stems: Counter[str] = Counter()

    def __getitem__(self, name: str) -> Operation:
        if name not in self._by_name:
            raise LectError(f"the program has no function @{name}")
        return self._by_name[name]

    def bodies(self, op: Operation) -> list[lect.Block]:
        """The compiled regions of an op that ends a segment."""
        return [self[name].regions[0].block for name in op.attribute("bodies", ())]

    def callers(self) -> Iterator[lect.Block]:
        """The body of `main`, and the compiled regions of its control flow at any depth."""
        found = [self._main]
        for block in found:
            holders = [op for op in block if op.has(EndsSegment)]
            found += [body for op in holders for body in self.bodies(op) if body not in found]
            yield block

    def kernels(self) -> dict[str, Operation]:
        """The functions that are invoked, by name."""
        invokes = [op for block in self.callers() for op in block if op.definition is invoke]
        return {op.attribute("callee"): self[op.attribute("callee")] for op in invokes}

    def remove(self, names: Collection[str]) -> None:
        for name in names:
            self._by_name.pop(name).detach()

    def add(
        self, stem: str, block: lect.Block, results: Sequence[Value], packed: Collection[Value] = ()
    ) -> SymbolRefAttr:
        """Makes a block that gives `results` a private function, under a name that is free."""
        ctx, name = self.ir_context, stem
        while name in self._by_name:
            self._stems[stem] += 1
            name = f"{stem}_{self._stems[stem]}"
        builder(ctx, block).create("func.return", results)
        attributes = {
            "sym_name": name,
            "sym_visibility": "private",
            "function_type": FunctionType.get(ctx, types_of(block.arguments), types_of(results)),
        }
        if packed:
            attributes["arg_attrs"] = [
                {PACKED: True} if a in packed else {} for a in block.arguments
            ]
        self._by_name[name] = builder(ctx, self._module).create(
            "func.func", attributes=attributes, regions=[lect.Region([block])]
        )
        return SymbolRefAttr.get(ctx, name)


def kernel_name(origins: Sequence[Origin]) -> str:
    mnemonics = dict.fromkeys(origin.op.partition(".")[2] for origin in origins)
    return "_".join(list(mnemonics)[:_NAMED_OPS])


def packed_arguments(function: Operation) -> set[Value]:
    entries: Sequence[Mapping[str, Any]] = function.attribute("arg_attrs", ())
    arguments = function.regions[0].block.arguments
    return {a for a, entry in zip(arguments, entries, strict=False) if PACKED in entry}


def constant_of(value: Value) -> lect.ConstantLike | None:
    return value.op.interface(lect.ConstantLike) if value.op else None


def returned(block: lect.Block) -> tuple[Value[Any], ...]:
    return block.terminator.operands if block.terminator else ()


def types_of(values: Sequence[Value[Any]]) -> list[Any]:
    return [value.type for value in values]


def builder(ctx: lect.IrContext, block: lect.Block) -> lect.Builder:
    """A builder for ops that stand for no line of the source."""
    return lect.Builder(ctx, block, block.terminator, lect.Location())


def add_guard(at: lect.Builder, size: Size, message: str) -> None:
    """A `lect.require`. One that cannot hold may be too far below zero for an attribute."""
    at.ir_context.foundation.assertion(
        at, max(size, -1) if isinstance(size, int) else size, message
    )


def require_stage(op: Operation, holds: bool, earlier: str) -> None:
    """The error for a pass that is run out of order."""
    if not holds:
        raise op.error(f"expected the output of the pass {earlier}", LectError)
