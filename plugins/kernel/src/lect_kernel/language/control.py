"""Traits by which ops of other dialects become the plan's own control flow."""

from __future__ import annotations

from collections.abc import Iterator

import lect

_Edge = tuple[lect.Operation, int, lect.Value]


class BranchLike(lect.RegionBranchLike):
    """Gives what the first of its two regions does if its one operand holds, else the second's.

    The operand is a bool of rank 0.
    """

    def edges(self) -> Iterator[_Edge]:
        for region in self.subject.regions:
            for at, result in enumerate(self.subject.results):
                yield region.block.terminator, at, result


class LoopLike(lect.RegionBranchLike):
    """Takes `(count, condition, *state)`, and runs its region while the condition holds.

    The region takes `(iteration, *state)` and gives `(condition, *state, *rows)`, at most `count`
    times. The results are the last state, and each row stacked over the iterations.
    """

    def edges(self) -> Iterator[_Edge]:
        op, body = self.subject, self.subject.regions[0].block
        for at, argument in enumerate(body.arguments[1:]):
            for value in argument, op.results[at]:
                yield op, at + 2, value
                yield body.terminator, at + 1, value


class SizesLike(lect.Interface):
    """Gives an empty tensor of shape `(*values, 0)`, for a vector of int64 of known length."""
