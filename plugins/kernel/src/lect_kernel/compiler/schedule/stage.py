"""A `kernel.stage` as a schedule reads it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import lect
from lect import Operation, Size, Value
from lect_kernel.language import ops


class Stage:
    """Its indices are those of `own_indices(shape)`, and its reads are safe as they stand."""

    def __init__(self, op: Operation) -> None:
        self.operands, self.arguments = op.operands, op.regions[0].block.arguments
        self.shape: tuple[Size, ...] = op.attribute("shape", op.results[0].type.shape)
        self.rows: tuple[int, ...] = op.attribute("rows", ())
        """The axes that index the rows which the stages of the kernel share."""
        self.steps: str | None = op.attribute("steps")
        """In a scan's kernel, the direction in which it takes the first of `rows`."""
        self._set_formula(op.regions[0].block, op.results)

    def _set_formula(self, block: lect.Block, results: Sequence[Value[Any]]) -> None:
        self.block, self.results = block, results
        self.result = results[0]
        """Only a scan has several."""
        self.element: lect.ElementType = self.result.type.element_type
        inside = [inner for op in block if op.definition is not ops.carried for inner in op.walk()]
        self.reads = [op for op in inside if op.definition is ops.read]
        self.reduces = any(op.definition is ops.reduce for op in block)

    def initial_stages(self) -> list[Stage]:
        """For each value that a scan carries, what gives it before the first step."""
        stages = []
        for op in self.block:
            if op.definition is ops.carried:
                stages.append(stage := copy.copy(self))
                stage._set_formula(op.regions[0].block, [self.results[op.attribute("result")]])
        return stages

    @property
    def row_shape(self) -> list[Size]:
        """How many rows there are, along each of `rows`."""
        return [self.shape[axis] for axis in self.rows]

    @property
    def shape_within_row(self) -> list[Size]:
        return [extent for axis, extent in enumerate(self.shape) if axis not in self.rows]

    def tensor_of(self, read: Operation) -> Value[Any]:
        """The operand that one of `reads` is of."""
        return self.operands[read.operands[0].index]
