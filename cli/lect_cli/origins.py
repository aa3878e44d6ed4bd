"""Which ops of a model each op stands for, once the passes have run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

import lect
from lect import FusedLocation, Location, Operation

_MODEL = "<model>"
_VIEWS = ("nn.reshape", "nn.transpose", "nn.broadcast_to", "nn.slice")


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


def numbered(program: lect.Program) -> lect.Program:
    """A copy to compile. Each op's number is fused into its location, which rewrites pass on."""
    copy = program.clone()
    for number, op in enumerate(ops_of(copy), 1):
        op.location = FusedLocation.of([op.location, Location(_MODEL, number)])
    return copy


class Origins:
    """`after` is what the passes made of `numbered(before)`."""

    def __init__(self, before: lect.Program, after: lect.Program) -> None:
        self._model = list(ops_of(before))
        heirs: defaultdict[int, list[Operation]] = defaultdict(list)
        for op in ops_of(after):
            for part in op.location.parts if isinstance(op.location, FusedLocation) else ():
                if part.file == _MODEL:
                    heirs[part.line - 1].append(op)
        self._numbers: defaultdict[Operation, list[int]] = defaultdict(list)
        static = _of_constants(self._model)
        for number, ops in heirs.items():
            source = self._model[number]
            if source in static:  # Unless it is still there, it was folded.
                ops = [op for op in ops if op.name == source.name]
            # A rewrite may put views around the op that does the work.
            for op in [op for op in ops if op.name == source.name or op.name not in _VIEWS] or ops:
                self._numbers[op].append(number)

    def numbers(self, ops: Iterable[Operation]) -> list[int]:
        """The positions, in `ops_of(before)`, of what some ops of `after` stand for."""
        return sorted({number for op in ops for number in self._numbers.get(op, ())})

    def of(self, ops: Iterable[Operation]) -> list[Operation]:
        return [self._model[number] for number in self.numbers(ops)]


def _of_constants(ops: Iterable[Operation]) -> set[Operation]:
    found: set[Operation] = set()
    for op in ops:
        sources = [value.op for value in op.operands]
        if sources and all(s and (s in found or s.has(lect.ConstantLike)) for s in sources):
            found.add(op)
    return found


def name_of(op: Operation) -> str:
    """The node of a model that an op came from, or else its place in a file."""
    return op.location.name or (str(op.location) if op.location else "")
