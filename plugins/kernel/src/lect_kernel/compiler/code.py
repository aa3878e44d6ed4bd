"""A finished kernel, as a target's code generator gets it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property

import lect
from lect import Size, sizes
from lect_kernel.language import ops


@dataclass(frozen=True)
class Routine:
    """The attributes of a `kernel.call`."""

    name: str
    arguments: tuple[Size, ...]
    text: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class KernelCode:
    """A block to run for each `$task` below `tasks`. `work` is rough cycles on one thread.

    Its arguments are flat buffers, the inputs first. It has no formulas and no reductions.
    """

    block: lect.Block
    tasks: Size
    work: Size
    routine: Routine | None = None
    """What the target runs in place of the block, which is then empty."""

    @cached_property
    def ops(self) -> list[lect.Operation]:
        return [inner for op in self.block for inner in op.walk()]

    @cached_property
    def symbols(self) -> list[str]:
        """The sizes of the program that the block needs, in the order in which it takes them."""
        found: set[str] = set()
        for op in self.ops:
            if op.definition is ops.scratch:
                found |= sizes.symbols(*op.result.type.shape)
            for name in op.attributes.keys() & {"size", "extent", "indices"}:
                value = op.attribute(name)
                found |= sizes.symbols(*value) if name == "indices" else sizes.symbols(value)
        return sorted(name for name in found if not name.startswith("$"))

    @cached_property
    def text(self) -> str:
        """The kernel as MLIR, which with the machine decides its code."""
        if self.block.parent is None:
            kind = self.block.arguments[0].type.ir_context.op_kind(ops.launch)
            lect.Operation(kind, regions=[lect.Region([self.block])])
        assert self.block.parent is not None and self.block.parent.parent is not None
        return lect.Program(self.block.parent.parent).to_text(generic=True)

    @cached_property
    def name(self) -> str:
        """A symbol that equal kernels share."""
        text = repr(self.routine) if self.routine else self.text
        return "kernel_" + hashlib.sha256(text.encode()).hexdigest()[:24]
