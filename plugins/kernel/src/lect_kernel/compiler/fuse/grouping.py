"""Which stages share a kernel, so that what passes between them, or both read, stays in cache.

softmax(x, axes=[1])    four stages, all run on one row before the next; only the last is stored
x.sum(1), x.max(1)      sibling reductions, which take each row in turn
x.sum(0), x.max(0)      siblings without rows, since memory runs along the axis that is left
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from lect import Operation, Size, Value, sizes
from lect_kernel.compiler.fuse.bodies import Body, FusionSignature
from lect_kernel.compiler.fuse.formula import Formula
from lect_kernel.language import ops
from lect_kernel.language.indices import loop_index, own_indices

_MAX_STAGES = 12

Axes: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class FusedFormula:
    """A cluster of formulas, which will be one `kernel.stage`."""

    signature: FusionSignature
    body: Body

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.formula.shape

    @property
    def formula(self) -> Formula:
        """That of its root."""
        return self.signature.flow.formulas[self.signature.cluster.root]

    @property
    def results(self) -> Sequence[Value[Any]]:
        return self.signature.cluster.results

    @property
    def result(self) -> Value[Any]:
        """The first of `results`. Only a scan has others."""
        return self.results[0]

    @cached_property
    def reads(self) -> list[tuple[Value[Any], Operation]]:
        """Each read, with the input that it is of."""
        pairs = zip(self.signature.inputs, self.body.block.arguments, strict=True)
        return [(value, read) for value, argument in pairs for read in argument.users]

    @cached_property
    def reduces(self) -> bool:
        return any(op.definition is ops.reduce for op in self.body.block)

    @property
    def reduced_inputs(self) -> list[Value[Any]]:
        return [value for value, read in self.reads if read.parent is not self.body.block]


class StageGroup:
    """Stages that others can still join, as nothing outside has read their results yet."""

    def __init__(self, first: FusedFormula) -> None:
        self.stages = [first]
        self._rows = [long_axes(first.shape)]

    @property
    def results(self) -> list[Value[Any]]:
        return [result for stage in self.stages for result in stage.results]

    @property
    def rows(self) -> list[Axes]:
        """For each stage, its axes that index the shared rows. None, if they share no rows."""
        if len(self.stages) > 1 and _can_share_rows(self.stages, self._rows):
            return _without_lanes(self.stages, self._rows)
        return [()] * len(self.stages)

    @property
    def steps(self) -> list[str | None]:
        """For each stage, the direction in which it takes the first of its `rows`, in a scan."""
        return [None] * len(self.stages)

    def add_consumer(self, stage: FusedFormula) -> bool:
        """Takes the stage in, if it stays within a row of what it reads from the group."""
        rows = self._rows_with(stage)
        if rows is None or not _can_share_rows([*self.stages, stage], rows):
            return False
        return self._add(stage, rows)

    def _reads_of(self, stage: FusedFormula) -> list[tuple[int, Operation]]:
        """Each read of a result of the group, after the position of the stage that gives it."""
        positions = {v: at for at, member in enumerate(self.stages) for v in member.results}
        return [(positions[value], read) for value, read in stage.reads if value in positions]

    def _rows_with(self, stage: FusedFormula) -> list[Axes] | None:
        """The rows that are left if a consumer joins: the axes along which it reads in step."""
        own = own_indices(stage.shape)
        choices: list[set[Size]] = [set() for _ in self._rows[0]]
        for at, read in self._reads_of(stage):
            if self.stages[at].result.type.shape != self.stages[at].shape:
                return None
            for choice, axis in zip(choices, self._rows[at], strict=True):
                choice.add(read.attribute("indices")[axis])
        extents = self._row_shape()
        matches: dict[int, int] = {}
        for k, choice in enumerate(choices):
            if len(choice) == 1 and (index := choice.pop()) != 0 and index in own:
                axis = own.index(index)
                if stage.shape[axis] == extents[k] and axis not in matches.values():
                    matches[k] = axis
        return [tuple(old[k] for k in matches) for old in self._rows] + [tuple(matches.values())]

    def add_sibling(self, stage: FusedFormula) -> bool:
        """Takes in a reduction that reads none of the group's results, and has as many rows."""
        axes, results = long_axes(stage.shape), set(self.results)
        if [stage.shape[axis] for axis in axes] != self._row_shape():
            return False
        stages, rows = [*self.stages, stage], [*self._rows, axes]
        are_independent = all(s.reduces and results.isdisjoint(s.signature.inputs) for s in stages)
        is_legal = are_independent or _can_share_rows(stages, rows)
        return is_legal and results.isdisjoint(stage.signature.inputs) and self._add(stage, rows)

    def _row_shape(self) -> list[Size]:
        return [self.stages[0].shape[axis] for axis in self._rows[0]]

    def _add(self, stage: FusedFormula, rows: list[Axes]) -> bool:
        if len(self.stages) == _MAX_STAGES:
            return False
        self.stages.append(stage)
        self._rows = rows
        return True


def long_axes(shape: Sequence[Size]) -> Axes:
    return tuple(axis for axis, extent in enumerate(shape) if extent != 1)


def _can_share_rows(stages: list[FusedFormula], rows: list[Axes]) -> bool:
    """Rows must be as fine as the work allows, or they would outgrow caches and starve threads."""
    rows = _without_lanes(stages, rows)
    spare = [len(long_axes(s.shape)) - len(axes) for s, axes in zip(stages, rows, strict=True)]
    reducing = [count for stage, count in zip(stages, spare, strict=True) if stage.reduces]
    return bool(rows[0]) and (not any(reducing) if reducing else max(spare) <= 1)


def _without_lanes(stages: list[FusedFormula], rows: list[Axes]) -> list[Axes]:
    """The rows, less those axes that memory runs along: they are for vectors."""
    pairs = list(zip(stages, rows, strict=True))
    dropped = {k for stage, axes in pairs for k in _rows_along_memory(stage, axes)}
    if not any(s.reduces or len(axes) < len(long_axes(s.shape)) for s, axes in pairs):
        dropped |= {axes.index(max(axes)) for axes in rows if axes}
    return [tuple(axis for k, axis in enumerate(axes) if k not in dropped) for axes in rows]


def _rows_along_memory(stage: FusedFormula, axes: Axes) -> set[int]:
    row_indices = [loop_index(axis) for axis in axes]
    accesses = [(read.attribute("indices"), value.type.shape) for value, read in stage.reads]
    found = set()
    for indices, shape in [*accesses, (own_indices(stage.shape), stage.shape)]:
        offset = sizes.flat_index(indices, shape)
        if not sizes.indices(offset).issubset(row_indices):
            parts = [sizes.split(offset, index) for index in row_indices]
            found |= {k for k, part in enumerate(parts) if part and part[0] == 1}
    return found
