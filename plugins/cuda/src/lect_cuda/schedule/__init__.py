"""Gives fused formulas their threads, so that neighbours touch neighbours in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lect import Value
from lect_cuda.schedule.elements import emit_elements, is_elementwise
from lect_cuda.schedule.rows import emit_reduction, emit_rows
from lect_cuda.schedule.scans import emit_scan
from lect_cuda.schedule.tiles import emit_tiles, transposed_loop
from lect_kernel import targets as kt


def schedule(stages: Sequence[kt.Stage], memories: dict[Value, Any]) -> kt.Grid:
    if stages[0].steps:
        return kt.Grid(emit_scan(kt.ScanLoops(stages, memories)))
    if len(stages) > 1:
        return kt.Grid((emit_elements if is_elementwise(stages) else emit_rows)(stages, memories))
    loops = kt.StageLoops(stages[0], memories)
    if loops.stage.reduces:
        return kt.Grid(emit_reduction(loops))
    if (across := transposed_loop(loops)) is not None:
        return kt.Grid(emit_tiles(loops, across))
    return kt.Grid(emit_elements(stages, memories))
