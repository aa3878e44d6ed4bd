"""The cost model: how much work an op is, by its definition and not by a kernel for it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import lect
from lect import Operation, Size, sizes
from lect_kernel.language import ops


class OpCost(NamedTuple):
    """`footprint` is the most elements that one load can touch; None where no formula says."""

    flops: Size
    footprint: Size | None

    @classmethod
    def of_all(cls, parts: Sequence[OpCost]) -> OpCost:
        footprints = [part.footprint for part in parts if part.footprint is not None]
        is_bounded = len(footprints) == len(parts)
        footprint = functools.reduce(sizes.maximum, [0, *footprints]) if is_bounded else None
        return cls(sum(part.flops for part in parts), footprint)

    def times(self, count: Size) -> OpCost:
        return OpCost(
            self.flops * count, None if self.footprint is None else self.footprint * count
        )


class CostModel:
    """Counts each body once, as equal ops share theirs."""

    def __init__(self) -> None:
        self._bodies: dict[lect.Block, OpCost] = {}

    def of(self, op: Operation) -> OpCost:
        if op.definition in ops.FORMULAS:
            return _of_formula(op.regions[0].block).times(sizes.product(op.attribute("shape")))
        if not op.results or op.has(lect.ConstantLike):
            return OpCost(0, 0)
        body = _body(op)
        return OpCost(0, None) if body is None else self.of_block(body)

    def of_block(self, block: lect.Block) -> OpCost:
        """Without what the regions of its control flow hold, which may run any number of times."""
        if block not in self._bodies:
            self._bodies[block] = OpCost.of_all([self.of(inner) for inner in block])
        return self._bodies[block]


def inner_regions(op: Operation) -> Iterator[lect.Block]:
    """The regions of the control flow in an op's body, at any depth, in the order of the text."""
    for inner in _body(op) or ():
        yield from _regions(inner)


def _regions(op: Operation) -> Iterator[lect.Block]:
    yield from inner_regions(op)
    for region in () if op.has(lect.LowLevel) else op.regions:
        yield region.block
        for inner in region.block:
            yield from _regions(inner)


def _body(op: Operation) -> lect.Block | None:
    if not op.definition or op.regions or not op.results or op.has(lect.ConstantLike):
        return None
    body: lect.Block | None = op.definition.instance(op).body
    return body


def _of_formula(block: lect.Block) -> OpCost:
    """For one element. Any function counts as one operation, and a fused multiply-add as two."""
    parts = [OpCost(0, 1)]
    for op in block:
        if op.definition is ops.reduce:
            chain_ends = not any(inner.definition is ops.reduce for inner in op.regions[0].block)
            term = _of_formula(op.regions[0].block)
            parts.append(
                OpCost(term.flops + chain_ends, term.footprint).times(op.attribute("extent"))
            )
        elif (name := ops.FUNCTION_NAMES.get(op.definition)) and op.result.type.kind != "b":
            parts.append(OpCost(2 if name == "fma" else 1, 1))
    return OpCost.of_all(parts)
