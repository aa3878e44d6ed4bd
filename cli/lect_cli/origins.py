"""Which ops of a model each op stands for, once the passes have run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

import lect
from lect import Location, Operation


def ops_of(program: lect.Program) -> Iterator[Operation]:
    """The ops of `main` that compute something. Those of a region come before its owner."""
    return _inside(program.main.block)


def _inside(block: lect.Block) -> Iterator[Operation]:
    for op in block:
        for inner in blocks_of(op):
            yield from _inside(inner)
        if not any(map(op.has, (lect.ConstantLike, lect.AssertionLike, lect.Terminator))):
            yield op


def blocks_of(op: Operation) -> list[lect.Block]:
    """The blocks of an op, unless they are the inside of a kernel."""
    return [] if op.has(lect.LowLevel) else [b for region in op.regions for b in region.blocks]


class Origins:
    """A rewrite keeps only the location of the last op that it replaces.

    So an op whose location is gone is taken to be part of its first user, as the convolution is of
    a folded batch norm. One that depends on constants alone was folded, and is part of nothing.
    """

    def __init__(self, before: lect.Program, after: lect.Program) -> None:
        kept = {op.location for op in ops_of(after)}
        order = {op: at for at, op in enumerate(ops_of(before))}
        folded: set[Operation] = set()
        for op in order:
            sources = [value.op for value in op.operands]
            if op.location not in kept and all(
                source and (source in folded or source not in order) for source in sources
            ):
                folded.add(op)
        heirs: dict[Operation, Location] = {}
        for op in reversed(order):
            users = [user for value in op.results for user in value.users if user in heirs]
            if op.location in kept:
                heirs[op] = op.location
            elif users and op not in folded:
                heirs[op] = heirs[min(users, key=order.__getitem__)]
        self._order = order
        self._inherited: defaultdict[Location, list[Operation]] = defaultdict(list)
        for op, location in heirs.items():
            self._inherited[location].append(op)

    def of(self, ops: Iterable[Operation]) -> list[Operation]:
        """The model's ops behind some ops of the program after the passes, in its order."""
        places = {op.location for op in ops}
        found = [source for place in places for source in self._inherited.get(place, ())]
        return sorted(found, key=self._order.__getitem__)


def name_of(op: Operation) -> str:
    """The node of a model that an op came from, or else its place in a file."""
    return op.location.name or (str(op.location) if op.location else "")
