"""Replaces the stages of each kernel with the loops that the target gives them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import lect
from lect import Operation, Size, Value, sizes
from lect_kernel.compiler import ops
from lect_kernel.compiler.functions import (
    Functions,
    builder,
    packed_arguments,
    require_stage,
    returned,
    types_of,
)
from lect_kernel.compiler.schedule.stage import Stage
from lect_kernel.compiler.storage import Stored
from lect_kernel.language.emitter import Emitter
from lect_kernel.language.indices import TASK
from lect_kernel.language.ops import call, if_
from lect_kernel.language.scalar import index

_MOST_WORK = 2**63 - 1


class Grid(NamedTuple):
    """How many tasks a kernel has, and roughly how many cycles one thread takes for them all."""

    tasks: Size
    work: Size = 0


Schedule: TypeAlias = Callable[[Sequence[Stage], dict[Value, Any]], Grid]
"""Emits one task of stages that share their rows, or of a single stage.

It is given the `Stored` memory of each input and each stored result, and adds that of the others.
"""


def schedule(
    program: lect.Program, emit: Schedule, on_scheduled: Callable[[Operation], None] | None = None
) -> None:
    for function in Functions(program).kernels().values():
        first = function.regions[0].block.first
        assert first is not None
        if first.definition is ops.stage:
            _schedule_function(function, emit)
            if on_scheduled:
                on_scheduled(function)
        else:
            require_stage(first, first.definition in (ops.parallel, call), "fuse")


def _schedule_function(function: Operation, emit: Schedule) -> None:
    block, packed = function.regions[0].block, packed_arguments(function)
    old, results = [op for op in block if op is not block.terminator], returned(block)
    stages = [Stage(op) for op in old]
    shapes = {result: stage.shape for stage in stages for result in stage.results}
    with Emitter(function.ir_context) as emitter:
        memories = {a: Stored.argument(a.type, a in packed) for a in block.arguments}
        memories |= {v: Stored.argument(v.type.with_shape(shapes[v])) for v in results}
        if len(stages) == 1 or stages[0].rows:
            grid = emit(stages, memories)
        else:
            grid = _side_by_side(stages, memories, emit)
    scheduled = builder(function.ir_context, block).create(
        ops.parallel,
        block.arguments,
        types_of(results),
        {
            "tasks": grid.tasks,
            "work": min(grid.work, _MOST_WORK) if isinstance(grid.work, int) else grid.work,
        },
        [lect.Region([emitter.block])],
    )
    for result, new in zip(results, scheduled.results, strict=True):
        result.replace_with(new)
    for op in reversed(old):
        op.erase()


def _side_by_side(stages: Sequence[Stage], memories: dict[Value, Any], emit: Schedule) -> Grid:
    """Independent stages in one kernel: task n runs task n of each stage that has so many."""
    emitter, grids = Emitter.current(), []
    for stage in stages:
        with emitter.region() as region:
            grids.append(emit([stage], memories))
        has_task = index(sizes.symbol(TASK)) < grids[-1].tasks
        emitter.emit(if_, [has_task.value], (), None, [region])
    tasks = functools.reduce(sizes.maximum, [grid.tasks for grid in grids])
    return Grid(tasks, sum(grid.work for grid in grids))
