"""What the compiler needs to know of a formula: how it reads, and which reads are proved safe."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import lect
from lect import Size, sizes
from lect.sizes import Index
from lect_kernel.compiler.estimates import typical
from lect_kernel.compiler.fuse.facts import Facts
from lect_kernel.compiler.fuse.overflow import peaks
from lect_kernel.language import ops
from lect_kernel.language.functions import FUNCTIONS
from lect_kernel.language.indices import binding, bound_index, loop_index, own_indices
from lect_kernel.language.loops import unflatten

_FEWEST_LINES = 8
_COST_IN_A_SCALAR_STEP = 6  # About what hides behind the latency of a step.


class AccessPattern(Enum):
    IDENTITY = auto()
    RESHAPE = auto()
    PERMUTATION = auto()
    PARTIAL = auto()
    """Reads no more elements than the operand has."""
    REPEATING = auto()


@dataclass(frozen=True, eq=False)
class Access:
    """One load. An index is None if it is computed. Each of `checked_axes` needs a bounds check."""

    formula: Formula
    operand: int
    shape: tuple[Size, ...]
    indices: tuple[Size | None, ...]
    checked_axes: tuple[int, ...]
    pattern: AccessPattern

    @property
    def is_invertible(self) -> bool:
        return self.pattern in (
            AccessPattern.IDENTITY,
            AccessPattern.RESHAPE,
            AccessPattern.PERMUTATION,
        )

    def invert(self, indices: Sequence[Size]) -> list[Size]:
        """The element of the formula that reads the operand's element at `indices`."""
        if self.pattern is AccessPattern.RESHAPE:
            return unflatten(sizes.flat_index(indices, self.shape), self.formula.shape)
        return [0 if i == 0 else indices[self.indices.index(i)] for i in self.formula.indices]


class Steps(NamedTuple):
    """How a scan runs. With few lines, it has too little to fill a vector at each step."""

    axis: int
    reverse: bool
    has_few_lines: bool

    def can_take(self, cost: int) -> bool:
        """Whether a neighbour of that cost is better off inside the steps than in vectors."""
        return not self.has_few_lines or cost <= _COST_IN_A_SCALAR_STEP


class Formula:
    """A `kernel.compute` or a `kernel.scan`. `facts` hold where it runs.

    Proofs are about unbounded integers. They hold for 64 bits if each of `peaks` fits in those.
    """

    def __init__(self, op: lect.Operation, facts: Facts) -> None:
        self.block = op.regions[0].block
        self.shape: tuple[Size, ...] = op.results[0].type.shape
        self.element: lect.ElementType = op.results[0].type.element_type
        self.indices = own_indices(self.shape)
        self.accesses: dict[lect.Operation, Access] = {}
        self.peaks: list[Size] = []
        self.cost = 0
        self.reduces = False
        self._facts = facts
        if unbound := sizes.indices(*self.shape):
            raise op.error(f"uses the index {min(unbound)} outside its loop")
        self.steps: Steps | None = None
        if op.definition is ops.scan:
            lines = typical(self._lines(axis := op.attribute("axis")))
            self.steps = Steps(axis, op.attribute("reverse"), lines < _FEWEST_LINES)
        self._read(self.block, binding(self.indices), sizes.product(self.shape))
        self.view = None if self.steps else self._as_view()

    def _lines(self, axis: int) -> Size:
        return sizes.product([*self.shape[:axis], *self.shape[axis + 1 :]])

    def _as_view(self) -> Access | None:
        """The one load, if the formula gives just that and it is proved in range."""
        load, end = self.block.first, self.block.last
        if load is None or end is None or load not in self.accesses or load.next is not end:
            return None
        is_same = load.operands[0].type.element_type is self.element
        return self.accesses[load] if is_same and not self.accesses[load].checked_axes else None

    def _read(self, block: lect.Block, bound: dict[Index, Size], runs: Size) -> None:
        def resolved(size: Size) -> Size:
            if free := sizes.indices(size) - bound.keys():
                raise op.error(f"uses the index {min(free)} outside its loop")
            return sizes.substitute(size, bound)

        for op in block:
            if op.definition is ops.load:
                indices = [i if i is None else resolved(i) for i in op.attribute("indices")]
                self.accesses[op] = self._access(op, tuple(indices), runs, block is self.block)
            elif op.definition is ops.reduce:
                name, extent = bound_index(op), resolved(op.attribute("extent"))
                if name in bound:
                    raise op.error(f"cannot use {name} as its index")
                self.reduces = True
                self.peaks += peaks(extent, is_compared=False)
                inner = bound | {name: sizes.symbol(name, extent)}
                self._read(op.regions[0].block, inner, runs * extent)
            elif op.definition is ops.carried and self.steps:
                across = {k: v for k, v in bound.items() if k != loop_index(self.steps.axis)}
                self._read(op.regions[0].block, across, self._lines(self.steps.axis))
            elif op.definition is ops.index:
                resolved(op.attribute("size"))
            elif op.definition in ops.FUNCTION_NAMES:
                self.cost += FUNCTIONS[ops.FUNCTION_NAMES[op.definition]].cost

    def _access(
        self, load: lect.Operation, indices: tuple[Size | None, ...], runs: Size, is_outermost: bool
    ) -> Access:
        shape = load.operands[0].type.shape
        checked_axes = tuple(
            axis
            for axis, (index, extent) in enumerate(zip(indices, shape, strict=True))
            if index is None
            or not self._facts.prove(index)
            or not self._facts.prove(extent - 1 - index)
        )
        for axis, index in enumerate(indices):
            self.peaks += [] if index is None else peaks(index, is_compared=axis in checked_axes)
        count = sizes.product(shape)
        pattern = (
            AccessPattern.PARTIAL if sizes.nonnegative(count - runs) else AccessPattern.REPEATING
        )
        if is_outermost and not checked_axes and count == runs:
            known = [index for index in indices if index is not None]
            if indices == self.indices:
                pattern = AccessPattern.IDENTITY
            elif set(known) - {0} == set(self.indices) - {0} and len(set(known) - {0}) == sum(
                extent != 1 for extent in shape
            ):
                pattern = AccessPattern.PERMUTATION
            elif sizes.flat_index(known, shape) == sizes.flat_index(self.indices, self.shape):
                pattern = AccessPattern.RESHAPE
        return Access(self, load.operands[0].index, shape, indices, checked_axes, pattern)
