"""The members of a group as a schedule sees them: their memories, and the loops over those."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lect import Operation, Size, sizes
from lect_kernel.compiler.formula import own_indices
from lect_kernel.compiler.grouping import Member
from lect_kernel.compiler.nests import Nest, make_nest, pinned_indices
from lect_kernel.compiler.replay import Replay
from lect_kernel.compiler.storage import Stored
from lect_kernel.language.scalar import Scalar


@dataclass(frozen=True)
class Row:
    """A local tensor, of which one row exists at a time. `slot` picks its part of `stored`."""

    stored: Stored
    rows: tuple[int, ...]
    slot: tuple[Size, ...] = ()

    def within(self, key: Sequence[Size]) -> list[Size]:
        return [*self.slot, *(index for axis, index in enumerate(key) if axis not in self.rows)]

    def offset(self, key: Sequence[Size]) -> Size:
        return self.stored.offset(self.within(key))

    def read(self, key: Sequence[Size], mask: Scalar | None = None) -> Scalar:
        return self.stored.read(self.within(key), mask)

    def write(self, key: Sequence[Size], value: Scalar, mask: Scalar | None = None) -> None:
        self.stored.write(self.within(key), value, mask)


class MemberLoops:
    """The `nest` over one row of a member, shaped by the `offsets` of its reads and its result."""

    def __init__(self, member: Member, memories: Sequence[Any]) -> None:
        self.member, self.stage = member, member.stage
        self.result = memories[member.result]
        block = self.stage.block
        self.arguments = {
            a: memories[k] for a, k in zip(block.arguments, member.operands, strict=True)
        }
        self.offsets: dict[Operation, Size] = {
            read: self.arguments[read.operands[0]].offset(read.attribute("indices"))
            for read in self.stage.reads
        }
        self.result_offset: Size = self.result.offset(own_indices(self.stage.shape))
        self.pinned = pinned_indices(block)
        axes = [(f"${a}", n) for a, n in enumerate(self.stage.shape) if a not in member.rows]
        self.nest = make_nest(axes, [*self.offsets.values(), self.result_offset], self.pinned)

    def reduction_nest(self, chain: Sequence[Operation]) -> tuple[Nest, list[Size]]:
        """The loops of nested reductions, and the offsets that are read in them."""
        offsets = [self.offsets[op] for op in chain[-1].walk() if op in self.offsets]
        axes = [(op.attribute("symbol"), op.attribute("extent")) for op in chain]
        return make_nest(axes, offsets, self.pinned), offsets


class MemberReplay(Replay):
    """Replays a member's stage for the element at `indices`, which come from its nest."""

    def __init__(
        self, loops: MemberLoops, indices: Mapping[str, Size], tail: Scalar | None
    ) -> None:
        super().__init__(loops.arguments, indices, tail, loops.member.first_fault)

    def indices(self, op: Operation) -> list[Size]:
        """A read's whole offset, on its last axis: a nest keeps offsets right, but not indices."""
        memory, shape = self.values[op.operands[0]], op.operands[0].type.shape
        rows, own = memory.rows if isinstance(memory, Row) else (), op.attribute("indices")
        axes = [axis for axis in range(len(shape)) if axis not in rows]
        offset = self.size(sizes.flat_index([own[a] for a in axes], [shape[a] for a in axes]))
        return [offset if axis in axes[-1:] else 0 for axis in range(len(shape))]
