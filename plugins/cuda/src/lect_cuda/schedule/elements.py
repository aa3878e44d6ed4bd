"""Elementwise work: each thread takes 16 bytes of consecutive elements through all the stages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import lect
import lect_kernel as kernel
from lect import Size, sizes
from lect_cuda.geometry import PACKET_BYTES, ceil_div
from lect_kernel import Scalar
from lect_kernel import experimental as kx


def packet_lanes(members: Iterable[kx.Member], operands: Sequence[kx.Operand] = ()) -> int:
    """How many elements fill a packet in the widest tensor that the members move through memory."""
    local = {at for at, operand in enumerate(operands) if operand.is_local}
    elements = []
    for member in members:
        for read in member.stage.reads:
            tensor = read.operands[0]
            if member.operands[tensor.index] not in local and sizes.symbols(
                *read.attribute("indices")
            ):
                elements.append(tensor.type.element_type)
        if member.result not in local and not member.stage.reduces:
            elements.append(member.stage.element)
    return PACKET_BYTES // max((element.dtype.itemsize for element in elements), default=4)


def evaluate(loops: kx.MemberLoops, indices: Mapping[str, Size], mask: Scalar | None) -> Scalar:
    """Elements of a stage that does not reduce."""
    return kx.MemberReplay(loops, indices, mask).run(loops.stage.block)  # type: ignore[no-any-return]


def key_of(loops: kx.MemberLoops, indices: Mapping[str, Size]) -> list[Size]:
    return [indices[f"${axis}"] for axis in range(len(loops.stage.shape))]


@dataclass
class Register:
    """A tensor of which a thread needs only what it has just computed. `behind` gets that too."""

    element: lect.ElementType
    behind: kx.Stored | None = None
    value: Any = None

    def offset(self, key: Sequence[Size]) -> Size:
        return self.behind.offset(key) if self.behind else 0

    def read(self, key: Sequence[Size], mask: Scalar | None = None) -> Scalar:
        return kernel.scalar(self.value.astype(self.element), self.element.carrier)

    def write(self, key: Sequence[Size], value: Scalar, mask: Scalar | None = None) -> None:
        self.value = kernel.scalar(value, self.element.carrier)
        if self.behind:
            self.behind.write(key, value, mask)


def is_elementwise(group: kx.Group) -> bool:
    """Whether the stages have one shape, and take from each other only the element at hand."""
    shape, results = group.members[0].stage.shape, {member.result for member in group.members}
    return all(
        member.stage.shape == shape
        and not member.stage.reduces
        and all(
            tuple(read.attribute("indices")) == kx.own_indices(shape)
            for read in member.stage.reads
            if member.operands[read.operands[0].index] in results
        )
        for member in group.members
    )


def emit_elements(group: kx.Group, memories: list[Any]) -> Size:
    """Emits one task, and gives the number of them."""
    for member in group.members:
        memories[member.result] = Register(member.stage.element, memories[member.result])
    members = [kx.MemberLoops(replace(member, rows=()), memories) for member in group.members]
    nest = kx.make_nest(
        [(f"${axis}", extent) for axis, extent in enumerate(members[0].stage.shape)],
        [offset for m in members for offset in (*m.offsets.values(), m.result_offset)],
        {name for member in members for name in member.pinned},
    )
    lanes = packet_lanes(group.members, group.operands) if nest.loops else 1
    *outer, length = nest.extents or [1]
    # Rows that packets do not divide are taken as one run, which keeps the writes aligned.
    is_flat = isinstance(length, int) and length % lanes != 0
    if is_flat:
        outer, length = [], sizes.product(nest.extents)
    grid = [*outer, ceil_div(length, lanes)]
    tasks = sizes.product(grid)
    if tasks == 0:
        return 0
    *values, packet = kernel.unflatten(sizes.symbol(kx.TASK, tasks), grid)
    along = kx.as_size(packet * lanes + kx.lanes(lanes))
    mask = None if length % lanes == 0 else kx.first_lanes(length - packet * lanes, lanes)
    values = kernel.unflatten(along, nest.extents) if is_flat else [*values, along]
    indices = nest.at(values[: len(nest.loops)])
    for loops in members:
        loops.result.write(key_of(loops, indices), evaluate(loops, indices, mask), mask)
    return tasks
