"""Traits by which ops of other dialects become the plan's own control flow."""

from __future__ import annotations

import lect


class BranchLike(lect.Interface):
    """Gives what the first of its two regions does if its one operand holds, else the second's.

    The operand is a bool of rank 0.
    """


class LoopLike(lect.Interface):
    """Takes `(count, condition, *state)`, and runs its region while the condition holds.

    The region takes `(iteration, *state)` and gives `(condition, *state, *rows)`, at most `count`
    times. The results are the last state, and each row stacked over the iterations.
    """


class SizesLike(lect.Interface):
    """Gives an empty tensor of shape `(*values, 0)`, for a vector of int64 of known length."""
