"""Where scratch memory lies: in a thread's registers, in shared memory, or in the workspace."""

from __future__ import annotations

from lect import Operation, Size
from lect_cuda.geometry import BLOCK, PACKET_BYTES, ceil_div
from lect_kernel.targets import KernelCode, ops

_SHARED_BYTES = 48 * 1024  # What every GPU gives a block without being asked.
_PRIVATE_BYTES = 1024


def padded_bytes(scratch: Operation) -> Size:
    type = scratch.result.type
    return ceil_div(type.shape[0] * type.element_type.dtype.itemsize, PACKET_BYTES) * PACKET_BYTES


def spilled(code: KernelCode) -> list[Operation]:
    """The scratch that goes to the workspace, for being too large or of a size that varies."""
    room = {True: _SHARED_BYTES, False: _PRIVATE_BYTES}
    found = []
    for op in code.ops:
        if op.definition is ops.scratch:
            size, is_shared = padded_bytes(op), bool(op.attribute("shared"))
            if isinstance(size, int) and size <= room[is_shared]:
                room[is_shared] -= size
            else:
                found.append(op)
    return found


def owners(scratch: Operation, tasks: Size) -> Size:
    """How many copies of it a launch needs: one for each block, or for each thread."""
    return ceil_div(tasks, BLOCK) if scratch.attribute("shared") else tasks


def workspace_bytes(code: KernelCode) -> Size:
    return sum(padded_bytes(op) * owners(op, code.tasks) for op in spilled(code))
