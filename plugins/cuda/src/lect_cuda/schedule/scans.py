"""Scans: each thread takes one row through all the steps, with its state in registers."""

from __future__ import annotations

from collections.abc import Sequence

import lect_kernel as kernel
from lect import Size, sizes
from lect_cuda.schedule.thread_groups import Reducing, nested
from lect_kernel import experimental as kx
from lect_kernel import targets as kt


def emit_scan(scan: kt.ScanLoops) -> Size:
    """Emits one task, and gives the number of them."""
    tasks = sizes.product(scan.nest.extents)
    if tasks == 0:
        return 0
    values = kernel.unflatten(sizes.symbol(kt.indices.TASK, tasks), scan.nest.extents)

    def run(stages: Sequence[kt.Stage], step: Size = 0) -> None:
        for stage in stages:
            memories, row = scan.bind(stage, step, values, slot=0)
            loops = kt.StageLoops(stage, memories)
            for within in nested(loops.nest.extents):
                indices = loops.at(within, row)
                loops.write_all(indices, Reducing(loops, indices, None).run_all(stage.block), None)

    scan.allocate(1)
    for _ in scan.if_any_step():
        run(scan.first)
    for position in map(kx.as_size, kx.loop(scan.steps)):
        run(scan.each_step, scan.in_order(position, scan.steps))
    run(scan.last)
    return tasks
