"""Clones a formula or a loop kernel with bounds checks on its accesses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lect import Operation, Size, Value, sizes
from lect.sizes import Index
from lect_kernel.compiler.cloning import KernelCloner, both
from lect_kernel.language import ops
from lect_kernel.language.bounds import check_of
from lect_kernel.language.indices import bound_index
from lect_kernel.language.loops import fault_detail
from lect_kernel.language.scalar import Scalar, as_size, is_within, scalar, where

_Site: TypeAlias = tuple[Operation, int]
"""A load, and one of its axes."""


class CheckingCloner(KernelCloner):
    """A checked load that is out of range is poison, and so is all that is computed from it."""

    def __init__(self, values: Mapping[Value, Any], known: Mapping[Index, Size]) -> None:
        super().__init__(values, known)
        self._poison: dict[Value, dict[_Site, Scalar]] = {}
        self._positions: dict[_Site, Scalar | Size] = {}

    def checked_index(self, load: Operation, axis: int, size: Size) -> tuple[Size, bool]:
        """What one index of a load has become, and whether it may be out of range."""
        raise NotImplementedError

    def load(self, tensor: Any, indices: Sequence[Size], inside: Scalar) -> Scalar:
        raise NotImplementedError

    def fault(self, condition: Scalar, detail: Scalar, check: ops.BoundsCheck) -> None:
        raise NotImplementedError

    def op(self, op: Operation, operands: list[Any]) -> Any:
        if self._poison:
            used = op.regions[0].captures() if op.regions else op.operands
            marks = [self._poison.get(value, {}) for value in used]
            if op.definition is ops.select:
                picked = {
                    site: where(operands[0], *[side.get(site, False) for side in marks[1:]])
                    for site in marks[1] | marks[2]
                }
                marks = [marks[0], picked]
            for site, mark in (item for each in marks for item in each.items()):
                self._add_poison(op, site, mark)
        return super().op(op, operands)

    def _add_poison(self, op: Operation, site: _Site, mark: Scalar) -> None:
        marks = self._poison.setdefault(op.result, {})
        marks[site] = mark if marks.get(site, mark) is mark else mark | marks[site]

    def on_load(self, op: Operation, tensor: Any, *computed: Scalar) -> Scalar:
        type = op.operands[0].type
        inside, indices, supply = scalar(True), [], iter(computed)
        for axis, (size, extent) in enumerate(
            zip(op.attribute("indices"), type.shape, strict=True)
        ):
            position: Scalar | Size
            if size is None:
                position = scalar(next(supply), np.int64)
                within = is_within(position, extent)
                indices.append(as_size(where(within, position, 0)))
            else:
                position, is_checked = self.checked_index(op, axis, size)
                within = is_within(position, extent) if is_checked else scalar(True)
                indices.append(position)
            inside &= within
            if op.attribute("checked") and not within.literal:
                self._positions[op, axis] = position
                self._add_poison(op, (op, axis), ~within)
        if inside.literal is not None and not inside.literal:
            return scalar(0, type.element_type.carrier)
        return self.load(tensor, indices, inside)

    def finish(self, terminator: Operation) -> None:
        for value in terminator.operands:
            # The last report stays, and a later load may be bad only because an earlier one was.
            for site, mark in reversed(self._poison.get(value, {}).items()):
                self.fault(mark, fault_detail(self._positions[site]), check_of(*site))


class GuardingCloner(KernelCloner):
    """Masks off each access of a loop kernel that is out of range, and makes it a fault."""

    def __init__(self, values: Mapping[Value, Any], known: Mapping[Index, Size]) -> None:
        super().__init__(values, known)
        self._from_data: set[Index] = set()

    def fault(self, condition: Scalar, detail: Scalar | None, check: Any) -> None:
        raise NotImplementedError

    def on_bind(self, op: Operation, value: Scalar) -> None:
        """The bound that the author claims for the index is not believed."""
        self._from_data.add(bound_index(op))
        self.known[bound_index(op)] = as_size(value)

    def on_read(self, op: Operation, memory: Any, mask: Scalar | None = None) -> Scalar:
        return super().on_read(op, memory, self._guard(op, mask))

    def on_write(
        self, op: Operation, memory: Any, value: Scalar, mask: Scalar | None = None
    ) -> None:
        super().on_write(op, memory, value, self._guard(op, mask))

    def _guard(self, op: Operation, mask: Scalar | None) -> Scalar | None:
        guarded = mask
        for axis, size in enumerate(op.attribute("indices")):
            position, extent = self.size(size), self.size(op.operands[0].type.shape[axis])
            if not self._from_data.isdisjoint(sizes.indices(size)):
                inside = is_within(scalar(position, np.int64), extent)  # It may be negative.
            else:
                inside = is_within(position, extent)
            if not inside.literal:
                failed = ~inside if mask is None else ~inside & mask
                self.fault(failed, fault_detail(position), check_of(op, axis))
                guarded = both(guarded, inside)
        return guarded
