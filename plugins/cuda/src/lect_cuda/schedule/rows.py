"""Reductions, alone or among other stages on the same rows, as in softmax: a team for each row."""

from __future__ import annotations

from typing import Any

import lect_kernel as kernel
from lect import Size, sizes
from lect_cuda.geometry import BLOCK, WARP, power_of_two_from
from lect_cuda.schedule.elements import Register, evaluate, key_of, packet_lanes
from lect_cuda.schedule.teams import Reducing, Team, barrier, likely
from lect_kernel import experimental as kx
from lect_kernel.experimental import ops

_FILLING_THREADS = 1 << 16  # About as many as keep a large GPU's memory busy.
_PACKETS_A_THREAD = 4
_SHORTEST_SHARED = 16  # A reduction of fewer terms is not worth combining across threads.


def emit_reduction(loops: kx.MemberLoops) -> Size:
    """Emits one task of a lone stage that reduces, and gives the number of them."""
    count = sizes.product(loops.nest.extents)
    if count == 0:
        return 0
    team = _team_for(loops, count)
    indices = loops.nest.at(kernel.unflatten(team.item, loops.nest.extents))
    value = Reducing(loops, indices, team).run(loops.stage.block)
    loops.result.write(
        key_of(loops, indices), value, team.active & (kernel.scalar(team.member) < 1)
    )
    return team.tasks


def _team_for(loops: kx.MemberLoops, count: Size) -> Team:
    """Neighbouring threads take neighbouring terms or neighbouring results, as memory runs."""
    along_terms = along_results = last = longest = 0
    for op in loops.stage.block:
        if op.definition is ops.reduce:
            nest, offsets = loops.reduction_nest(kx.nested_reductions(op))
            along_terms += _scattered(nest, offsets)
            along_results += _scattered(loops.nest, offsets)
            last = max([last, *map(likely, nest.extents[-1:])])
            longest = max([longest, *map(likely, nest.extents)])
    if along_terms < along_results and last >= _SHORTEST_SHARED:
        return _team_along(count, last, packet_lanes([loops.member]))
    if longest < _SHORTEST_SHARED * BLOCK // WARP or kx.typical(count) >= _FILLING_THREADS:
        return Team(count, 1)
    stride = min(WARP, power_of_two_from(likely(count)))
    return Team(count, BLOCK // stride, stride)


def _scattered(nest: kx.Nest, offsets: list[Size]) -> int:
    """How many reads jump through memory along the innermost loop."""
    return sum(not nest.loops or nest.stride(offset) not in (-1, 0, 1) for offset in offsets)


def _team_along(count: Size, length: int, lanes: int) -> Team:
    """Teams for rows of `length`: a warp at most, unless the rows are long, or too few."""
    packets = max(1, length // lanes)
    busy = max(WARP, packets // _PACKETS_A_THREAD, _FILLING_THREADS // max(1, likely(count)))
    return Team(count, min(BLOCK, power_of_two_from(min(packets, busy))), lanes=lanes)


def emit_rows(group: kx.Group, memories: list[Any]) -> Size:
    """Emits one task of a group, and gives the number of them.

    A value of the whole row stays in each member's registers, and the rest in shared memory.
    """
    count = sizes.product(group.row_shape)
    if count == 0:
        return 0
    length = max(likely(_row_length(member)) for member in group.members)
    team = _team_along(count, length, packet_lanes(group.members, group.operands))
    row = kernel.unflatten(team.item, group.row_shape)
    for at, member in enumerate(group.members):
        stage, argument = member.stage, memories[member.result]
        shape = [extent for axis, extent in enumerate(stage.shape) if axis not in member.rows]
        is_single = all(extent == 1 for extent in shape)
        if is_single:
            memories[member.result] = Register(stage.element, argument)
        elif argument is None:
            shared = kx.Stored.scratch([team.in_block, *shape], stage.element, shared=True)
            memories[member.result] = kx.Row(shared, member.rows, (team.slot,))
        loops = kx.MemberLoops(member, memories)
        fixed = {f"${axis}": index for axis, index in zip(member.rows, row, strict=True)}
        if is_single:
            indices = loops.nest.at([]) | fixed
            value = Reducing(loops, indices, team).run(stage.block)
            is_first = team.active & (kernel.scalar(team.member) < 1)
            loops.result.write(key_of(loops, indices), value, is_first)
            continue
        for _ in kx.when(True if argument is None else team.active):
            for values, mask in team.share(loops.nest.extents, 1 if stage.reduces else team.lanes):
                indices = loops.nest.at(values) | fixed
                if stage.reduces:
                    value = Reducing(loops, indices, None).run(stage.block)
                else:
                    value = evaluate(loops, indices, mask)
                loops.result.write(key_of(loops, indices), value, mask)
        if team.size > 1 and any(member.result in m.operands for m in group.members[at + 1 :]):
            barrier()
    return team.tasks


def _row_length(member: kx.Member) -> Size:
    """How many elements of a row the member computes, or else reduces."""
    shape = [extent for axis, extent in enumerate(member.stage.shape) if axis not in member.rows]
    lengths = [sizes.product(shape)]
    for op in member.stage.block:
        if op.definition is ops.reduce:
            lengths.append(sizes.product(r.attribute("extent") for r in kx.nested_reductions(op)))
    return max(lengths, key=likely)
