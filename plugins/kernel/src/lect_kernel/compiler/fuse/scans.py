"""Which consumers run inside a scan's kernel, so that its results need not be stored.

tanh(h) * x             at each step, on the element at hand
(h * c).sum(axis=2)     at each step, once a task has updated all of that short axis
h[-1]                   after the last step
h.sum(axis=0), h[::2]   in a kernel of their own
"""

from __future__ import annotations

from lect import Operation, sizes
from lect_kernel.compiler.estimates import typical
from lect_kernel.compiler.fuse.formula import Steps
from lect_kernel.compiler.fuse.grouping import Axes, FusedFormula, StageGroup, long_axes
from lect_kernel.language import ops
from lect_kernel.language.indices import own_indices

_LARGEST_ROW = 1024  # Elements of a task's state, which should stay in the nearest cache.
_LARGEST_ONLY_ROW = 64  # Beyond this, one task would do what threads could share.


class ScanGroup(StageGroup):
    """A scan and its consumers. Rows are independent, and each is taken through all the steps."""

    def __init__(self, scan: FusedFormula, steps: Steps) -> None:
        super().__init__(scan)
        self._steps = steps
        self._rows = [tuple(axis for axis in long_axes(scan.shape) if axis != steps.axis)]
        self._step_axes: list[Axes] = [(steps.axis,)]
        """For each stage, its axis that goes with the steps. None, if it runs after the last."""

    @property
    def rows(self) -> list[Axes]:
        return [step + rows for step, rows in zip(self._step_axes, self._rows, strict=True)]

    @property
    def steps(self) -> list[str | None]:
        direction = "reverse" if self._steps.reverse else "forward"
        return [direction if step else None for step in self._step_axes]

    def add_sibling(self, stage: FusedFormula) -> bool:
        return False

    def add_consumer(self, stage: FusedFormula) -> bool:
        rows, step = self._rows_with(stage), self._step_axis(stage)
        if rows is None or step is None or not self._is_worth_it(stage, rows, step):
            return False
        if is_added := self._add(stage, rows):
            self._step_axes.append(step)
        return is_added

    def _step_axis(self, stage: FusedFormula) -> Axes | None:
        """None unless the stage reads only the step at hand, or only the last."""
        count, own = self.stages[0].shape[self._steps.axis], own_indices(stage.shape)
        last = 0 if self._steps.reverse else count - 1
        steps = {
            read.attribute("indices")[self._step_axes[at][0]] if self._step_axes[at] else last
            for at, read in self._reads_of(stage)
        }
        if steps == {last}:
            return ()
        matches = [
            axis for axis, i in enumerate(own) if {i} == steps and stage.shape[axis] == count
        ]
        return tuple(matches) or None

    def _is_worth_it(self, stage: FusedFormula, rows: list[Axes], step: Axes) -> bool:
        """Whether the consumer keeps the vectors and the threads that both would have apart."""
        scan, shared = self.stages[0], step + rows[-1]
        row = [n for a, n in enumerate(scan.shape) if a not in (self._steps.axis, *rows[0])]
        own_row = [stage.shape[axis] for axis in long_axes(stage.shape) if axis not in shared]
        formulas = [stage.signature.flow.formulas[op] for op in stage.signature.ops]
        if step and not self._steps.can_take(sum(formula.cost for formula in formulas)):
            return False
        if _order(shared) != _order((self._steps.axis,)[: len(step)] + rows[0]):
            return False
        if not stage.reduces:
            is_brief = not step and sizes.nonnegative(_LARGEST_ONLY_ROW - sizes.product(own_row))
            is_alike = own_row in ([], [n for n in row if n != 1])
            return rows[0] == self._rows[0] and (is_brief or is_alike)
        reads = {read for _, read in self._reads_of(stage)}
        reductions: list[Operation] = [op for op in stage.body.block if op.definition is ops.reduce]
        if own_row or any(reads.isdisjoint(op.walk()) for op in reductions):
            return False
        if rows[0]:
            return typical(sizes.product(row)) <= _LARGEST_ROW
        return sizes.nonnegative(_LARGEST_ONLY_ROW - sizes.product(row))


def _order(axes: Axes) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)
