"""The stages of a scan's kernel, as a task takes a few rows through all the steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import lect
from lect import Operation, Size, Value, sizes
from lect.sizes import Index
from lect_kernel.compiler.schedule.nests import extent_indices, make_nest, pinned_indices
from lect_kernel.compiler.schedule.stage import Stage
from lect_kernel.compiler.schedule.stage_loops import RowBuffer
from lect_kernel.compiler.storage import Stored
from lect_kernel.language.indices import loop_index, own_indices
from lect_kernel.language.loops import when
from lect_kernel.language.scalar import Scalar, index, rounded

STEP = Index("step", 0)
"""In the offsets of a `ScanLoops`, the index along the scan's axis."""


@dataclass(frozen=True, kw_only=True)
class _StepBuffer(RowBuffer):
    """What a stage gave at the latest step, not rounded. `behind` gets that of every step."""

    element: lect.ElementType
    is_slot_last: bool
    is_single: bool
    """Whether a row is one element. Its accesses need no mask, so it can stay in a register."""
    behind: Any = None

    def within(self, key: Sequence[Size]) -> list[Size]:
        slot, *rest = super().within([0] * len(key) if self.is_single else key)
        return [*rest, slot] if self.is_slot_last else [slot, *rest]

    def offset(self, key: Sequence[Size]) -> Size:
        offset: Size = self.behind.offset(key) if self.behind else super().offset(key)
        return offset

    def carried(self, key: Sequence[Size], mask: Scalar | None) -> Scalar:
        return super().read(key, None if self.is_single else mask)

    def read(self, key: Sequence[Size], mask: Scalar | None = None) -> Scalar:
        return rounded(self.carried(key, mask), self.element).carried_as(self.element.carrier)

    def write(self, key: Sequence[Size], value: Scalar, mask: Scalar | None = None) -> None:
        super().write(key, value, None if self.is_single else mask)
        if self.behind:
            self.behind.write(key, value, mask)


class Transfer(NamedTuple):
    """A read or a write of memory outside the kernel, at each step."""

    site: Operation | Value[Any]
    """The read, or the result that is written."""
    memory: Stored
    offset: Size


class ScanLoops:
    """The `nest` over the rows, which are independent, and the stages in the order of time.

    For its rows a task runs `first`, then `each_step` in a loop, and then `last`.
    """

    def __init__(self, stages: Sequence[Stage], memories: Mapping[Value, Any]) -> None:
        scan = stages[0]
        self.steps, *row_shape = scan.row_shape
        self.is_reverse = scan.steps == "reverse"
        self.first = scan.initial_stages()
        self.each_step = [stage for stage in stages if stage.steps]
        self.last = [stage for stage in stages if not stage.steps]
        self._memories = memories
        self._local = {result: stage for stage in stages for result in stage.results}
        self._buffers: dict[Value, _StepBuffer] = {}
        self._rows = [Index("row", k) for k in range(len(row_shape))]
        self.transfers = [t for stage in self.each_step for t in self._transfers(stage)]
        everything = [*self.first, *stages]
        offsets = [t.offset for stage in everything for t in self._transfers(stage)]

        def shared(find: Callable[[lect.Block], Iterable[Index]]) -> list[Size]:
            return [self._shared(s, sizes.symbol(i)) for s in stages for i in find(s.block)]

        pinned = sizes.indices(*shared(pinned_indices))
        self.nest = make_nest(zip(self._rows, row_shape, strict=True), offsets, pinned)
        extents = [sizes.substitute(i, self.nest.indices) for i in shared(extent_indices)]
        self.ragged = sizes.indices(*extents)
        """The loops of `nest` that the extent of some reduction depends on."""

    def _shared(self, stage: Stage, size: Size) -> Size:
        """A size in a stage's own indices, in those that all the stages share."""
        names = [STEP, *self._rows] if stage.steps else self._rows
        shared = map(sizes.symbol, names, stage.row_shape)
        return sizes.substitute(size, dict(zip(map(loop_index, stage.rows), shared, strict=True)))

    def _transfers(self, stage: Stage) -> Iterator[Transfer]:
        for read in stage.reads:
            if (tensor := stage.tensor_of(read)) not in self._local:
                offset = self._memories[tensor].offset(read.attribute("indices"))
                yield Transfer(read, self._memories[tensor], self._shared(stage, offset))
        for result in stage.results:
            if result in self._memories:
                offset = self._memories[result].offset(own_indices(stage.shape))
                yield Transfer(result, self._memories[result], self._shared(stage, offset))

    def allocate(self, slots: int, is_slot_last: bool = False) -> None:
        """Makes room for the state of that many rows. With the slot last, a vector spans rows."""
        for result, stage in self._local.items():
            row, element = stage.shape_within_row, result.type.element_type
            stored = Stored.scratch(
                [*row, slots] if is_slot_last else [slots, *row], element.carrier
            )
            self._buffers[result] = _StepBuffer(
                stored,
                stage.rows,
                element=element,
                is_slot_last=is_slot_last,
                is_single=sizes.product(row) == 1,
            )

    def in_order(self, position: Size, count: Size) -> Size:
        """The one of `count` steps that is taken at that position."""
        return count - 1 - position if self.is_reverse else position

    def if_any_step(self) -> Iterator[None]:
        """Around `first`, whose reads are not to fail a scan of nothing."""
        return when(index(self.steps) > 0)

    def bind(
        self,
        stage: Stage,
        step: Size,
        values: Sequence[Size],
        slot: Size,
        results: Mapping[Value, Any] | None = None,
    ) -> tuple[dict[Value, Any], list[Size]]:
        """A stage's memories and its row, where the loops of `nest` have these values.

        `results` take the writes in place of the kernel's own.
        """
        behind = {} if stage in self.first else {**self._memories, **(results or {})}
        own = {v: replace(b, slot=(slot,), behind=behind.get(v)) for v, b in self._buffers.items()}
        row = [*self.nest.at(values).values()]
        return {**self._memories, **own}, [step, *row] if stage.steps else row
