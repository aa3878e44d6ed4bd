"""Buffer reuse: values that are never alive together share a slot of the arena."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from lect import Operation, Value
from lect_kernel.compiler.estimates import typical
from lect_kernel.compiler.ops import destination
from lect_kernel.compiler.storage import byte_count


def tied_roots(invokes: Sequence[Operation]) -> dict[Value, Value[Any]]:
    """For each update's result, the value whose buffer it is in: the first of its chain."""
    roots: dict[Value, Value[Any]] = {}
    for op in invokes:
        if (value := destination(op)) is not None:
            roots[op.result] = roots.get(value, value)
    return roots


def assign_slots(invokes: Sequence[Operation], outputs: Collection[Value]) -> dict[Value, int]:
    """The slot of each result of the ops that is neither tied nor among `outputs`."""
    roots = tied_roots(invokes)
    last_use = {roots.get(v, v): at for at, op in enumerate(invokes) for v in op.operands}
    slots: dict[Value[Any], int] = {}
    room: list[int] = []
    free: list[int] = []
    for at, op in enumerate(invokes):
        for value in op.results:
            if value in outputs or value in roots:
                continue
            wanted = typical(byte_count(value.type))
            if free:  # The nearest in size; of equals the last freed, which is likeliest cached.
                slot = min(reversed(free), key=lambda slot: abs(room[slot] - wanted))
                free.remove(slot)
            else:
                slot = len(room)
                room.append(0)
            slots[value], room[slot] = slot, max(room[slot], wanted)
        for value in dict.fromkeys(roots.get(v, v) for v in (*op.operands, *op.results)):
            if value in slots and last_use.get(value, at) == at:
                free.append(slots[value])
    return slots
