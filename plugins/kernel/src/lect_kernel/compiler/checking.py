"""Clones a formula with bounds checks on its loads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lect import Operation, Size, Value
from lect.sizes import Index
from lect_kernel.compiler.cloning import KernelCloner
from lect_kernel.language import ops
from lect_kernel.language.scalar import Scalar, as_size, is_within, scalar, where


class CheckingCloner(KernelCloner):
    """A checked load that is out of range is poison, and so is all that is computed from it."""

    def __init__(self, values: Mapping[Value, Any], known: Mapping[Index, Size]) -> None:
        super().__init__(values, known)
        self._poison: dict[Value, Scalar] = {}

    def checked_index(self, load: Operation, axis: int, size: Size) -> tuple[Size, bool]:
        """What one index of a load has become, and whether it may be out of range."""
        raise NotImplementedError

    def load(self, tensor: Any, indices: Sequence[Size], inside: Scalar) -> Scalar:
        raise NotImplementedError

    def fault(self, condition: Scalar) -> None:
        raise NotImplementedError

    def op(self, op: Operation, operands: list[Any]) -> Any:
        if self._poison:
            used = op.regions[0].captures() if op.regions else op.operands
            marks = [self._poison.get(value, False) for value in used]
            if op.definition is ops.select and any(mark is not False for mark in marks[1:]):
                marks = [marks[0], where(operands[0], *marks[1:])]
            for mark in marks:
                self._add_poison(op, mark)
        return super().op(op, operands)

    def _add_poison(self, op: Operation, mark: Any) -> None:
        if mark is not False:
            self._poison[op.result] = mark | self._poison.get(op.result, False)

    def on_load(self, op: Operation, tensor: Any, *computed: Scalar) -> Scalar:
        type = op.operands[0].type
        inside, indices, supply = scalar(True), [], iter(computed)
        for axis, (size, extent) in enumerate(
            zip(op.attribute("indices"), type.shape, strict=True)
        ):
            if size is None:
                position = scalar(next(supply), np.int64)
                within = is_within(position, extent)
                inside &= within
                indices.append(as_size(where(within, position, 0)))
            else:
                index, is_checked = self.checked_index(op, axis, size)
                indices.append(index)
                if is_checked:
                    inside &= is_within(index, extent)
        if op.attribute("checked") and not inside.literal:
            self._add_poison(op, ~inside)
        if inside.literal is not None and not inside.literal:
            return scalar(0, type.element_type.carrier)
        return self.load(tensor, indices, inside)

    def finish(self, terminator: Operation) -> None:
        for value in terminator.operands:
            if (mark := self._poison.get(value)) is not None:
                self.fault(mark)
