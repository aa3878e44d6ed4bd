"""Groups stages that work on the same rows, so that what passes between them stays in cache.

Softmax, say, is four stages. As one group it runs them all on one row before it takes the next,
and only its result reaches memory.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import lect
from lect import Size, sizes
from lect_kernel.compiler.formula import own_indices
from lect_kernel.compiler.graph import Buffer
from lect_kernel.compiler.stages import Stage, Wiring

_MAX_MEMBERS = 12


@dataclass(frozen=True)
class Operand:
    """A tensor of a group. A local one lives only inside it, one row at a time."""

    type: lect.ShapedType
    is_constant: bool = False
    is_local: bool = False
    rows: tuple[int, ...] = ()


@dataclass(frozen=True)
class Member:
    """A stage, with the positions of its tensors. `rows` are its axes that index the rows."""

    stage: Stage
    operands: tuple[int, ...]
    result: int
    rows: tuple[int, ...]
    first_fault: int


@dataclass(frozen=True)
class Group:
    """What a target schedules as one kernel. A group of one stage has no rows.

    The kernel's arguments are the operands that are not local, in order.
    """

    operands: tuple[Operand, ...]
    members: tuple[Member, ...]

    @property
    def row_shape(self) -> list[Size]:
        first = self.members[0]
        return [first.stage.shape[axis] for axis in first.rows]


@dataclass(eq=False)
class OpenGroup:
    """A group that stages can still join, as nothing outside has read its results yet."""

    wirings: list[Wiring] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    rows: list[tuple[int, ...]] = field(default_factory=list)

    @property
    def results(self) -> list[Buffer]:
        return [wiring.fused.outputs[0] for wiring in self.wirings]

    def add(self, wiring: Wiring, stage: Stage) -> bool:
        """Takes the stage in, if it stays within a row of what it reads from the group."""
        rows = self._rows_with(wiring, stage) if self.stages else [_long_axes(stage.shape)]
        if rows is None:
            return False
        self.wirings.append(wiring)
        self.stages.append(stage)
        self.rows = rows
        return True

    def _rows_with(self, wiring: Wiring, stage: Stage) -> list[tuple[int, ...]] | None:
        if len(self.stages) == _MAX_MEMBERS:
            return None
        results, own = self.results, own_indices(stage.shape)
        choices: list[set[Size]] = [set() for _ in self.rows[0]]
        for read in stage.reads:
            buffer = wiring.inputs[read.operands[0].index]
            if buffer in results:
                at = results.index(buffer)
                if buffer.shape != self.stages[at].shape:
                    return None
                for choice, axis in zip(choices, self.rows[at], strict=True):
                    choice.add(read.attribute("indices")[axis])
        extents = [self.stages[0].shape[axis] for axis in self.rows[0]]
        matches: dict[int, int] = {}
        for k, choice in enumerate(choices):
            if len(choice) == 1 and (index := choice.pop()) != 0 and index in own:
                axis = own.index(index)
                if stage.shape[axis] == extents[k] and axis not in matches.values():
                    matches[k] = axis
        stages = [*self.stages, stage]
        rows = [tuple(old[k] for k in matches) for old in self.rows] + [tuple(matches.values())]
        return rows if _is_worthwhile(stages, _without_lanes(stages, rows)) else None

    def close(self, read_outside: Collection[Buffer]) -> tuple[Group, list[Buffer]]:
        """The group, and the buffers that are its kernel's arguments."""
        results = self.results
        rows = _without_lanes(self.stages, self.rows) if len(results) > 1 else [()]
        inputs = list({b: None for w in self.wirings for b in w.inputs if b not in results})
        operands = [Operand(buffer.type, buffer.constant is not None) for buffer in inputs]
        buffers, members, first_fault = [*inputs, *results], [], 0
        for wiring, stage, result, axes in zip(
            self.wirings, self.stages, results, rows, strict=True
        ):
            is_local = not result.is_needed and result not in read_outside
            operands.append(Operand(wiring.fused.root.outputs[0].type, False, is_local, axes))
            positions = tuple(buffers.index(buffer) for buffer in wiring.inputs)
            members.append(Member(stage, positions, len(operands) - 1, axes, first_fault))
            first_fault += len(wiring.nodes)
        arguments = [
            b for b, operand in zip(buffers, operands, strict=True) if not operand.is_local
        ]
        return Group(tuple(operands), tuple(members)), arguments


def _long_axes(shape: Sequence[Size]) -> tuple[int, ...]:
    return tuple(axis for axis, extent in enumerate(shape) if extent != 1)


def _without_lanes(stages: list[Stage], rows: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The rows, less those axes that memory runs along: they are for vectors."""
    pairs = list(zip(stages, rows, strict=True))
    dropped = {k for stage, axes in pairs for k in _rows_along_memory(stage, axes)}
    if not any(s.reduces or len(axes) < len(_long_axes(s.shape)) for s, axes in pairs):
        dropped |= {axes.index(max(axes)) for axes in rows if axes}
    return [tuple(axis for k, axis in enumerate(axes) if k not in dropped) for axes in rows]


def _rows_along_memory(stage: Stage, axes: tuple[int, ...]) -> set[int]:
    names = [f"${axis}" for axis in axes]
    accesses = [(r.attribute("indices"), r.operands[0].type.shape) for r in stage.reads]
    found = set()
    for indices, shape in [*accesses, (own_indices(stage.shape), stage.shape)]:
        offset = sizes.flat_index(indices, shape)
        if any(s.startswith("$") and s not in names for s in sizes.symbols(offset)):
            parts = [sizes.split(offset, name) for name in names]
            found |= {k for k, part in enumerate(parts) if part and part[0] == 1}
    return found


def _is_worthwhile(stages: list[Stage], rows: list[tuple[int, ...]]) -> bool:
    """Rows must be as fine as the work allows, or they would outgrow caches and starve threads."""
    spare = [len(_long_axes(s.shape)) - len(axes) for s, axes in zip(stages, rows, strict=True)]
    reducing = [count for stage, count in zip(stages, spare, strict=True) if stage.reduces]
    return bool(rows[0]) and (not any(reducing) if reducing else max(spare) <= 1)
