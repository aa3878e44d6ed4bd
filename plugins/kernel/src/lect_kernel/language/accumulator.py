"""The running result of a reduction inside a loop kernel."""

from __future__ import annotations

from typing import Any

import numpy as np

from lect import Size, sizes
from lect_kernel.language.functions import identity_of
from lect_kernel.language.loops import Variable, when
from lect_kernel.language.scalar import Scalar, apply, where

_BLOCK_STEPS = 32


class Accumulator:
    """Combines up to `steps` terms in each of `lanes`, with "add", "mul", "max" or "min".

    A long float sum is taken in blocks, which are added by Kahan's compensated summation, so its
    error does not grow with its length. The blocks depend on the order of the terms alone.
    """

    def __init__(self, function: str, dtype: np.dtype[Any], steps: Size, lanes: int = 1) -> None:
        self._function = function
        self._partial = Variable(identity_of(function, dtype), lanes=lanes)
        is_short = sizes.nonnegative(_BLOCK_STEPS - steps)
        self._is_blocked = function == "add" and dtype.kind == "f" and not is_short
        if self._is_blocked:
            self._total, self._lost = Variable(0, dtype, lanes), Variable(0, dtype, lanes)
            self._steps_left = Variable(_BLOCK_STEPS, np.int32)

    def combine(self, term: Scalar, mask: Scalar | None = None, is_last: bool = False) -> None:
        """Takes in a term, in the lanes that `mask` picks. No block need end after the last."""
        before = self._partial.value
        combined = apply(self._function, before, term)
        self._partial.value = combined if mask is None else where(mask, combined, before)
        if self._is_blocked and not is_last:
            self._steps_left.value -= 1
            for _ in when(self._steps_left.value == 0):
                self._end_block()

    @property
    def value(self) -> Scalar:
        partial = self._partial.value
        return self._total.value + partial if self._is_blocked else partial

    def _end_block(self) -> None:
        before, block = self._total.value, self._partial.value + self._lost.value
        self._total.value = after = before + block
        lost = (before - after) + block
        # Once the total is infinite, its rounding error would be NaN.
        self._lost.value = where(np.isfinite(lost), lost, 0)
        self._partial.value, self._steps_left.value = 0, _BLOCK_STEPS
