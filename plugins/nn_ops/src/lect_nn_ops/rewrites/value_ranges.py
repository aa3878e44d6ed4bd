"""Finds the range of each tensor of integers, and removes the ops that a range decides.

Exporters guard what cannot go wrong, as in `where(i < 0, i + n, i)` for an `i` from `arange`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import lect
from lect import Operation, Tensor, Value
from lect_nn_ops.ops import elementwise, indexing, reductions, sorting, views

_LARGEST_CONSTANT = 1 << 16  # Elements. Weights are not worth reading.


class Range(NamedTuple):
    """Bounds on all elements, both included. They are infinite for what is no builtin integer."""

    low: float
    high: float

    def covers(self, other: Range) -> bool:
        return self.low <= other.low and other.high <= self.high


_MOVING = (
    *(views.reshape, views.transpose, views.broadcast_to, views.slice_, views.identity, views.tile),
    *(indexing.gather, indexing.gather_elements, indexing.gather_nd, elementwise.cast),
)
# Their extremes lie at the corners of their operands' ranges.
_MONOTONIC: dict[Any, Callable[[Any, Any], Any]] = {
    elementwise.add: operator.add,
    elementwise.subtract: operator.sub,
    elementwise.multiply: operator.mul,
    elementwise.minimum: min,
    elementwise.maximum: max,
}
_COMPARISONS: dict[Any, Callable[[Any, Any], bool]] = {
    elementwise.less: operator.lt,
    elementwise.less_equal: operator.le,
    elementwise.greater: operator.gt,
    elementwise.greater_equal: operator.ge,
}
_GUARDS = {*_COMPARISONS, elementwise.minimum, elementwise.maximum, elementwise.remainder}


class ValueRanges(lect.ForwardAnalysis[Range]):
    def unknown(self, value: Value[Any]) -> Range:
        if not _holds_integers(value):
            return Range(-np.inf, np.inf)
        dtype = value.type.element_type.dtype
        return Range(0, 1) if dtype.kind == "b" else Range(np.iinfo(dtype).min, np.iinfo(dtype).max)

    def join(self, a: Range, b: Range) -> Range:
        return Range(min(a.low, b.low), max(a.high, b.high))

    def transfer(self, op: Operation, operands: Sequence[Range]) -> list[Range] | None:
        if len(op.results) != 1 or not _holds_integers(op.result):
            return None
        found = self._range(op, operands)
        # A result that may not fit wraps around, and so may be anything.
        return [found] if found and self.unknown(op.result).covers(found) else None

    def _range(self, op: Operation, operands: Sequence[Range]) -> Range | None:
        definition = op.definition
        if op.has(lect.ConstantLike):
            is_small = 0 < int(Tensor(op.result).size) <= _LARGEST_CONSTANT
            array = op.result.constant if is_small else None
            return None if array is None else Range(int(array.min()), int(array.max()))
        if definition is indexing.iota:
            return _positions(op.attribute("count"))
        if definition in (reductions.argmax, reductions.argmin, sorting.argsort):
            return _positions(op.operands[0].type.shape[definition.keywords(op)["axis"]])
        if definition in _MOVING:
            return operands[0]
        if definition is elementwise.select:
            return self.join(operands[1], operands[2])
        if definition is elementwise.remainder and operands[1].low > 0:
            return Range(0, operands[1].high - 1)
        function = _MONOTONIC.get(definition) or _COMPARISONS.get(definition)
        if function is None or not _holds_integers(op.operands[0]):
            return None
        corners = [int(function(a, b)) for a in operands[0] for b in operands[1]]
        return Range(min(corners), max(corners))


class FoldValueRanges(lect.Pass):
    """Removes comparisons, minima, maxima and remainders of integers that their ranges decide."""

    phase = "optimize"
    priority = 10

    def run(self, program: lect.Program, target: str | None) -> bool:
        guards = [op for op in program.walk() if op.definition in _GUARDS]
        guards = [op for op in guards if _holds_integers(op.operands[0])]
        ranges = ValueRanges().run(program) if guards else {}
        changed = False
        for op in guards:
            if op.result in ranges and (value := _decided(op, ranges)):
                ranges.setdefault(value, ranges[op.result])
                op.replace_with([value])
                changed = True
        return changed


def _decided(op: Operation, ranges: Mapping[Value, Range]) -> Value | None:
    (a, b), (low, high) = (ranges[value] for value in op.operands), ranges[op.result]
    if op.definition in _COMPARISONS:
        if low != high:
            return None
        with lect.Builder.at(op):
            return views.broadcast_to(lect.constant(bool(low)), shape=op.result.type.shape).value
    if op.definition is elementwise.remainder:
        wins = [a.low >= 0 and a.high < b.low, False]
    else:
        wins = [a.high <= b.low, b.high <= a.low]
        wins = wins if op.definition is elementwise.minimum else wins[::-1]
    kept = (x for x, is_kept in zip(op.operands, wins, strict=True) if is_kept)
    return next((x for x in kept if x.type is op.result.type), None)


def _positions(extent: lect.Size) -> Range:
    return Range(0, max(extent - 1, 0) if isinstance(extent, int) else np.iinfo(np.int64).max)


def _holds_integers(value: Value[Any]) -> bool:
    """Another dialect's integers may be narrower than their dtype, or have no order."""
    element = value.type.element_type if isinstance(value.type, lect.ShapedType) else None
    return element is not None and element.dialect.name == "builtin" and element.kind in "biu"
