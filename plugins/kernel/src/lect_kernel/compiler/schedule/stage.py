"""A `kernel.stage` as a schedule reads it."""

from __future__ import annotations

from typing import Any

import lect
from lect import Operation, Size, Value
from lect_kernel.language import ops


class Stage:
    """Its indices are those of `own_indices(shape)`, and its reads are safe as they stand."""

    def __init__(self, op: Operation) -> None:
        self.block = op.regions[0].block
        self.operands = op.operands
        self.result = op.result
        self.element: lect.ElementType = op.result.type.element_type
        self.shape: tuple[Size, ...] = op.attribute("shape", op.result.type.shape)
        self.rows: tuple[int, ...] = op.attribute("rows", ())
        """The axes that index the rows which the stages of the kernel share."""
        self.reads = [inner for inner in op.walk() if inner.definition is ops.read]
        self.reduces = any(inner.definition is ops.reduce for inner in self.block)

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
