"""The loops over one stage, and the memories that it reads and writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lect import Operation, Size, Value, sizes
from lect.sizes import Index
from lect_kernel.compiler.cloning import KernelCloner
from lect_kernel.compiler.schedule.nests import Nest, make_nest, pinned_indices
from lect_kernel.compiler.schedule.stage import Stage
from lect_kernel.compiler.storage import Stored
from lect_kernel.language.indices import binding, bound_index, loop_index, own_indices
from lect_kernel.language.scalar import Scalar


@dataclass(frozen=True)
class RowBuffer:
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


class StageLoops:
    """The `nest` over one row of a stage, shaped by the `offsets` of its reads and its result."""

    def __init__(self, stage: Stage, memories: Mapping[Value, Any]) -> None:
        self.stage, self.results = stage, [memories[result] for result in stage.results]
        pairs = zip(stage.arguments, stage.operands, strict=True)
        self.arguments = {argument: memories[operand] for argument, operand in pairs}
        self.offsets: dict[Operation, Size] = {
            read: self.arguments[read.operands[0]].offset(read.attribute("indices"))
            for read in stage.reads
        }
        self.result_offsets: list[Size] = [r.offset(own_indices(stage.shape)) for r in self.results]
        self.pinned = pinned_indices(stage.block)
        axes = [(loop_index(a), n) for a, n in enumerate(stage.shape) if a not in stage.rows]
        self.nest = make_nest(axes, [*self.offsets.values(), *self.result_offsets], self.pinned)

    def reduction_nest(self, chain: Sequence[Operation]) -> tuple[Nest, list[Size]]:
        """The loops of nested reductions, and the offsets that are read in them."""
        offsets = [self.offsets[op] for op in chain[-1].walk() if op in self.offsets]
        axes = [(bound_index(op), op.attribute("extent")) for op in chain]
        return make_nest(axes, offsets, self.pinned), offsets

    def at(self, values: Sequence[Size], row: Sequence[Size] = ()) -> dict[Index, Size]:
        """The stage's indices in a row, where the loops of `nest` have these values."""
        fixed = zip(map(loop_index, self.stage.rows), row, strict=True)
        return self.nest.at(values) | dict(fixed)

    def write(self, indices: Mapping[Index, Size], value: Scalar, mask: Scalar | None) -> None:
        self.write_all(indices, [value], mask)

    def write_all(
        self, indices: Mapping[Index, Size], values: Sequence[Scalar], mask: Scalar | None
    ) -> None:
        for result, value in zip(self.results, values, strict=True):
            result.write(self.key(indices), value, mask)

    def key(self, indices: Mapping[Index, Size]) -> list[Size]:
        return [indices[i] for i in binding(self.stage.shape)]


class StageCloner(KernelCloner):
    """Clones a stage's formula for the element at `indices`, which come from its nest."""

    def __init__(self, loops: StageLoops, indices: Mapping[Index, Size], tail: Scalar | None):
        super().__init__(loops.arguments, indices, tail)
        self._stage_loops = loops

    def on_carried(self, op: Operation) -> Scalar:
        loops = self._stage_loops
        state = loops.results[op.attribute("result")]
        carried: Scalar = state.carried(loops.key(self.known), self.tail)
        return carried

    def indices(self, op: Operation) -> list[Size]:
        """A read's whole offset, on its last axis: a nest keeps offsets right, but not indices."""
        memory, shape = self.values[op.operands[0]], op.operands[0].type.shape
        rows, own = memory.rows if isinstance(memory, RowBuffer) else (), op.attribute("indices")
        axes = [axis for axis in range(len(shape)) if axis not in rows]
        offset = self.size(sizes.flat_index([own[a] for a in axes], [shape[a] for a in axes]))
        return [offset if axis in axes[-1:] else 0 for axis in range(len(shape))]
