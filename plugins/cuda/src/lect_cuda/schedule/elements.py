"""Elementwise work: each thread takes 16 bytes of consecutive elements through all the stages."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import lect
import lect_kernel as kernel
from lect import Size, Value, sizes
from lect_cuda.geometry import PACKET_BYTES, ceil_div
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel import targets as kt


def packet_lanes(stages: Iterable[kt.Stage], local: Collection[Value] = ()) -> int:
    """How many elements fill a packet in the widest tensor that the stages move through memory."""
    elements = []
    for stage in stages:
        for read in stage.reads:
            if stage.tensor_of(read) not in local and sizes.indices(*read.attribute("indices")):
                elements.append(stage.tensor_of(read).type.element_type)
        if stage.result not in local and not stage.reduces:
            elements.append(stage.element)
    return PACKET_BYTES // max((element.dtype.itemsize for element in elements), default=4)


def evaluate(
    loops: kt.StageLoops, indices: Mapping[sizes.Index, Size], mask: Scalar | None
) -> Scalar:
    """Elements of a stage that does not reduce."""
    return kt.StageCloner(loops, indices, mask).run(loops.stage.block)  # type: ignore[no-any-return]


@dataclass
class HeldValue:
    """A tensor of which a thread needs only what it has just computed. `behind` gets that too."""

    element: lect.ElementType
    behind: kt.Stored | None = None
    value: Any = None

    def offset(self, key: Sequence[Size]) -> Size:
        return self.behind.offset(key) if self.behind else 0

    def read(self, key: Sequence[Size], mask: Scalar | None = None) -> Scalar:
        return kernel.scalar(self.value.astype(self.element), self.element.carrier)

    def write(self, key: Sequence[Size], value: Scalar, mask: Scalar | None = None) -> None:
        self.value = kernel.scalar(value, self.element.carrier)
        if self.behind:
            self.behind.write(key, value, mask)


def is_elementwise(stages: Sequence[kt.Stage]) -> bool:
    """Whether the stages have one shape, and take from each other only the element at hand."""
    shape, results = stages[0].shape, {stage.result for stage in stages}
    own = list(map(str, kt.indices.own_indices(shape)))  # An index from a text has lost its bound.
    return all(
        stage.shape == shape
        and not stage.reduces
        and all(
            list(map(str, read.attribute("indices"))) == own
            for read in stage.reads
            if stage.tensor_of(read) in results
        )
        for stage in stages
    )


def emit_elements(stages: Sequence[kt.Stage], memories: dict[Value, Any]) -> Size:
    """Emits one task, and gives the number of them."""
    local = {stage.result for stage in stages} - memories.keys()
    for stage in stages:
        memories[stage.result] = HeldValue(stage.element, memories.get(stage.result))
    members = [kt.StageLoops(stage, memories) for stage in stages]
    nest = kt.make_nest(
        kt.indices.binding(stages[0].shape).items(),
        [offset for m in members for offset in (*m.offsets.values(), *m.result_offsets)],
        {index for member in members for index in member.pinned},
    )
    lanes = packet_lanes(stages, local) if nest.loops else 1
    *outer, length = nest.extents or [1]
    # Rows that packets do not divide are taken as one run, which keeps the writes aligned.
    is_flat = isinstance(length, int) and length % lanes != 0
    if is_flat:
        outer, length = [], sizes.product(nest.extents)
    grid = [*outer, ceil_div(length, lanes)]
    tasks = sizes.product(grid)
    if tasks == 0:
        return 0
    *values, packet = kernel.unflatten(sizes.symbol(kt.indices.TASK, tasks), grid)
    along = kx.as_size(packet * lanes + kx.lanes(lanes))
    mask = None if length % lanes == 0 else kx.first_lanes(length - packet * lanes, lanes)
    values = kernel.unflatten(along, nest.extents) if is_flat else [*values, along]
    indices = nest.at(values[: len(nest.loops)])
    for loops in members:
        loops.write(indices, evaluate(loops, indices, mask), mask)
    return tasks
