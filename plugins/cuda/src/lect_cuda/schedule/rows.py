"""Reductions, alone or among other stages on the same rows, as in softmax: a group for each row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import lect_kernel as kernel
from lect import Size, Value, sizes
from lect_cuda.geometry import BLOCK, WARP, power_of_two_from
from lect_cuda.schedule.elements import HeldValue, evaluate, packet_lanes
from lect_cuda.schedule.thread_groups import Reducing, ThreadGroup, barrier, likely
from lect_kernel import experimental as kx
from lect_kernel import targets as kt
from lect_kernel.targets import ops

_FILLING_THREADS = 1 << 16  # About as many as keep a large GPU's memory busy.
_PACKETS_A_THREAD = 4
_SHORTEST_SHARED = 16  # A reduction of fewer terms is not worth combining across threads.


def emit_reduction(loops: kt.StageLoops) -> Size:
    """Emits one task of a lone stage that reduces, and gives the number of them."""
    count = sizes.product(loops.nest.extents)
    if count == 0:
        return 0
    group = _group_for(loops, count)
    indices = loops.nest.at(kernel.unflatten(group.item, loops.nest.extents))
    value = Reducing(loops, indices, group).run(loops.stage.block)
    loops.write(indices, value, group.active & (kernel.scalar(group.member) < 1))
    return group.tasks


def _group_for(loops: kt.StageLoops, count: Size) -> ThreadGroup:
    """Neighbouring threads take neighbouring terms or neighbouring results, as memory runs."""
    along_terms = along_results = last = longest = 0
    for op in loops.stage.block:
        if op.definition is ops.reduce:
            nest, offsets = loops.reduction_nest(kt.nested_reductions(op))
            along_terms += _scattered(nest, offsets)
            along_results += _scattered(loops.nest, offsets)
            last = max([last, *map(likely, nest.extents[-1:])])
            longest = max([longest, *map(likely, nest.extents)])
    if along_terms < along_results and last >= _SHORTEST_SHARED:
        return _group_along(count, last, packet_lanes([loops.stage]))
    if longest < _SHORTEST_SHARED * BLOCK // WARP or kx.typical(count) >= _FILLING_THREADS:
        return ThreadGroup(count, 1)
    stride = min(WARP, power_of_two_from(likely(count)))
    return ThreadGroup(count, BLOCK // stride, stride)


def _scattered(nest: kt.Nest, offsets: list[Size]) -> int:
    """How many reads jump through memory along the innermost loop."""
    return sum(not nest.loops or nest.stride(offset) not in (-1, 0, 1) for offset in offsets)


def _group_along(count: Size, length: int, lanes: int) -> ThreadGroup:
    """Thread groups for rows of `length`: a warp at most, unless the rows are long, or too few."""
    packets = max(1, length // lanes)
    busy = max(WARP, packets // _PACKETS_A_THREAD, _FILLING_THREADS // max(1, likely(count)))
    return ThreadGroup(count, min(BLOCK, power_of_two_from(min(packets, busy))), lanes=lanes)


def emit_rows(stages: Sequence[kt.Stage], memories: dict[Value, Any]) -> Size:
    """Emits one task of stages that share their rows, and gives the number of tasks.

    A value of the whole row stays in each thread's registers, and the rest in shared memory.
    """
    count = sizes.product(stages[0].row_shape)
    if count == 0:
        return 0
    local = {stage.result for stage in stages} - memories.keys()
    length = max(likely(_row_length(stage)) for stage in stages)
    group = _group_along(count, length, packet_lanes(stages, local))
    row = kernel.unflatten(group.item, stages[0].row_shape)
    for at, stage in enumerate(stages):
        shape = stage.shape_within_row
        is_single = all(extent == 1 for extent in shape)
        if is_single:
            memories[stage.result] = HeldValue(stage.element, memories.get(stage.result))
        elif stage.result in local:
            shared = kt.Stored.scratch([group.in_block, *shape], stage.element, shared=True)
            memories[stage.result] = kt.RowBuffer(shared, stage.rows, (group.slot,))
        loops = kt.StageLoops(stage, memories)
        if is_single:
            indices = loops.at([], row)
            value = Reducing(loops, indices, group).run(stage.block)
            loops.write(indices, value, group.active & (kernel.scalar(group.member) < 1))
            continue
        lanes = 1 if stage.reduces else group.lanes
        for _ in kx.when(stage.result in local or group.active):
            for values, mask in group.share(loops.nest.extents, lanes):
                indices = loops.at(values, row)
                if stage.reduces:
                    value = Reducing(loops, indices, None).run(stage.block)
                else:
                    value = evaluate(loops, indices, mask)
                loops.write(indices, value, mask)
        if group.size > 1 and any(stage.result in later.operands for later in stages[at + 1 :]):
            barrier()
    return group.tasks


def _row_length(stage: kt.Stage) -> Size:
    """How many elements of a row the stage computes, or else reduces."""
    lengths = [sizes.product(stage.shape_within_row)]
    for op in stage.block:
        if op.definition is ops.reduce:
            lengths.append(sizes.product(r.attribute("extent") for r in kt.nested_reductions(op)))
    return max(lengths, key=likely)
