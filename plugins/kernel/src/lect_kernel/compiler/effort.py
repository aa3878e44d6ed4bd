"""How much work an op is, by its definition and not by any target's kernel for it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import lect
from lect import Operation, Size, sizes
from lect_kernel.language import ops


class Effort(NamedTuple):
    """`reach` is the most elements that one load can touch; None where no formula says."""

    flops: Size
    reach: Size | None

    @classmethod
    def of_all(cls, parts: Sequence[Effort]) -> Effort:
        reaches = [part.reach for part in parts if part.reach is not None]
        is_bounded = len(reaches) == len(parts)
        reach = functools.reduce(sizes.maximum, [0, *reaches]) if is_bounded else None
        return cls(sum(part.flops for part in parts), reach)

    def times(self, count: Size) -> Effort:
        return Effort(self.flops * count, None if self.reach is None else self.reach * count)


class Efforts:
    """Counts each body once, as equal ops share theirs."""

    def __init__(self) -> None:
        self._bodies: dict[lect.Block, Effort] = {}

    def of(self, op: Operation) -> Effort:
        if op.definition is ops.compute:
            return _of_formula(op.regions[0].block).times(sizes.product(op.result.type.shape))
        if not op.results or op.has(lect.ConstantLike):
            return Effort(0, 0)
        body = op.definition.instance(op).body if op.definition and not op.regions else None
        if body is None:
            return Effort(0, None)
        if body not in self._bodies:
            self._bodies[body] = Effort.of_all([self.of(inner) for inner in body])
        return self._bodies[body]


def _of_formula(block: lect.Block) -> Effort:
    """For one element. Any function counts as one operation, and a fused multiply-add as two."""
    parts = [Effort(0, 1)]
    for op in block:
        if op.definition is ops.reduce:
            chain_ends = not any(inner.definition is ops.reduce for inner in op.regions[0].block)
            term = _of_formula(op.regions[0].block)
            parts.append(Effort(term.flops + chain_ends, term.reach).times(op.attribute("extent")))
        elif (name := ops.FUNCTION_NAMES.get(op.definition)) and op.result.type.kind != "b":
            parts.append(Effort(2 if name == "fma" else 1, 1))
    return Effort.of_all(parts)
