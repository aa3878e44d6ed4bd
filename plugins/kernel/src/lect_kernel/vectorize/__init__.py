"""The default schedule: tasks over the outer axes, and vectors along memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import lect_kernel as kernel
from lect import Size, Value, sizes
from lect_kernel import experimental as kx
from lect_kernel.compiler.schedule.scheduling import Grid
from lect_kernel.compiler.schedule.stage import Stage
from lect_kernel.compiler.schedule.stage_loops import RowBuffer
from lect_kernel.compiler.storage import Stored
from lect_kernel.language import indices
from lect_kernel.vectorize.scans import ScanTask
from lect_kernel.vectorize.vector_loops import VectorLoops, cost_of

_COST_OF_ROWS_TOGETHER = 1 << 15  # Cheap rows share a task, up to about this cost.
_MOST_ROWS_TOGETHER = 4


def default_schedule(
    stages: Sequence[Stage], memories: dict[Value, Any], machine: kx.Machine
) -> Grid:
    """A `Backend.schedule` for any machine with vector registers and caches."""
    cost = sum(sizes.product(stage.shape) * cost_of(stage.block) for stage in stages)
    if stages[0].steps:
        task = ScanTask(stages, memories, machine)
        return Grid(task.emit(), cost // task.gain)
    if stages[0].rows:
        tasks = _emit_rows(stages, memories, machine, _rows_together(stages, cost))
    else:
        tasks = VectorLoops(stages[0], memories, machine).emit_task()
    return Grid(tasks, cost * 8 // machine.vector_bytes)


def _rows_together(stages: Sequence[Stage], cost: Size) -> int:
    """A reduction ends in a chain of dependent instructions, which another row's work can hide."""
    if not any(stage.reduces for stage in stages):
        return 1
    count = kx.typical(sizes.product(stages[0].row_shape))
    affordable = _COST_OF_ROWS_TOGETHER * count // max(1, kx.typical(cost))
    return max(1, min(_MOST_ROWS_TOGETHER, affordable, count))


def _emit_rows(
    stages: Sequence[Stage], memories: dict[Value, Any], machine: kx.Machine, together: int
) -> Size:
    """Emits a task, in which each stage in turn does all the rows. Gives the number of tasks."""
    row_shape = stages[0].row_shape
    count = sizes.product(row_shape)
    tasks = (count + together - 1) // together
    first = sizes.symbol(indices.TASK, tasks) * together
    taken = together if count % together == 0 else sizes.minimum(together, count - first)
    local = {
        s.result: RowBuffer(Stored.scratch([together, *s.shape_within_row], s.element), s.rows)
        for s in stages
        if s.result not in memories
    }
    for stage in stages:
        for slot in map(kx.as_size, kx.loop(taken)):
            own = memories | {value: replace(row, slot=(slot,)) for value, row in local.items()}
            VectorLoops(stage, own, machine).emit_row(kernel.unflatten(first + slot, row_shape))
    return tasks
