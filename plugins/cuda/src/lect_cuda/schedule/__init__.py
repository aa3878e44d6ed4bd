"""Gives a group of formulas its threads, so that neighbours touch neighbours in memory."""

from __future__ import annotations

from lect_cuda.schedule.elements import emit_elements, is_elementwise
from lect_cuda.schedule.rows import emit_reduction, emit_rows
from lect_cuda.schedule.tiles import emit_tiles, transposed_loop
from lect_kernel import experimental as kx


def schedule(group: kx.Group) -> kx.KernelCode:
    with kx.Emitter(group.operands[0].type.ir_context) as emitter:
        memories = [
            None if operand.is_local else kx.Stored.argument(operand.type, operand.is_constant)
            for operand in group.operands
        ]
        if len(group.members) > 1:
            tasks = (emit_elements if is_elementwise(group) else emit_rows)(group, memories)
        else:
            loops = kx.MemberLoops(group.members[0], memories)
            if loops.stage.reduces:
                tasks = emit_reduction(loops)
            elif (across := transposed_loop(loops)) is not None:
                tasks = emit_tiles(loops, across)
            else:
                tasks = emit_elements(group, memories)
    return kx.KernelCode(emitter.block, tasks, work=0)
