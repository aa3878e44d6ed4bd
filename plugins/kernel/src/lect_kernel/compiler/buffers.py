"""Buffer planning: buffers that are never alive together share a slot of one arena."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from lect import Size, sizes
from lect_kernel.compiler.graph import Buffer
from lect_kernel.compiler.plan import Segment

ALIGNMENT = 64
_TYPICAL_SIZE = 64  # Stands for every symbol when slots are matched to buffers.


def plan_buffers(segment: Segment, read_later: Collection[Buffer]) -> None:
    """Fills in the segment's inputs, outputs and slots."""
    written = [buffer for launch in segment.launches for buffer in launch.outputs]
    last_use = {b: at for at, launch in enumerate(segment.launches) for b in launch.inputs}
    segment.outputs = [buffer for buffer in written if buffer in read_later]
    own = set(written)
    segment.inputs = [b for b in last_use if b not in own and not b.is_static]
    room: list[int] = []
    free: list[int] = []
    held: dict[Buffer, int] = {}
    for at, launch in enumerate(segment.launches):
        for buffer in launch.outputs:
            if buffer in read_later:
                continue
            wanted = typical(buffer.bytes)
            if free:  # The nearest in size; of equals the last freed, which is likeliest cached.
                slot = min(reversed(free), key=lambda slot: abs(room[slot] - wanted))
                free.remove(slot)
            else:
                slot = len(room)
                room.append(0)
                segment.slots.append([])
            room[slot] = max(room[slot], wanted)
            segment.slots[slot].append(buffer)
            held[buffer] = slot
        for buffer in (*launch.inputs, *launch.outputs):
            if buffer in held and last_use.get(buffer, at) == at:
                free.append(held.pop(buffer))


def typical(size: Size) -> int:
    """A guess at a size, for choices that affect speed alone."""
    return sizes.evaluate(size, dict.fromkeys(sizes.symbols(size), _TYPICAL_SIZE))


def slot_offsets(segment: Segment, symbols: Mapping[str, int]) -> list[int]:
    """Where each slot starts in the arena for these sizes, and then where the last one ends."""
    offsets = [0]
    for slot in segment.slots:
        size = max(sizes.evaluate(size, symbols) for size in {buffer.bytes for buffer in slot})
        offsets.append(offsets[-1] + -(-size // ALIGNMENT) * ALIGNMENT)
    return offsets
