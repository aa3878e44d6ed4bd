"""Takes attention's masks apart: into a causal band, and formulas that need no matrix."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import lect
from lect import Size, Tensor, Value, sizes
from lect_nn_ops.ops import elementwise as ops
from lect_nn_ops.ops.attention import Band, is_matrix
from lect_nn_ops.ops.padding import trilu
from lect_nn_ops.ops.views import broadcast_to, reshape, slice_
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.rewrites.attention.diagonals import diagonals
from lect_nn_ops.rewrites.operands import number_of, producer, rebuilt

HIDDEN = -1e9
"""A score this low has no weight beside an ordinary one."""
_MAX_OPS = 24  # Of a mask that is taken apart, and then computed again for each score.


class Term(NamedTuple):
    """A condition: that `value` is nonzero, or that it is zero."""

    value: Value[Any]
    is_nonzero: bool

    def tensor(self) -> Tensor:
        bools = unbroadcast(self.value).astype(np.bool_)
        return bools if self.is_nonzero else ~bools


@dataclass(frozen=True)
class Selection:
    """Scores become `fill` unless all the terms hold."""

    terms: Sequence[Term]
    fill: float

    @classmethod
    def of(cls, value: Value, is_nonzero: bool, fill: float) -> Selection:
        terms, pending, budget = [], [Term(value, is_nonzero)], _MAX_OPS
        while pending:
            parts, budget = _parts(*pending[-1]) if budget > 0 else None, budget - 1
            terms += pending[-1:] if parts is None else []
            pending[-1:] = parts or []
        return cls(terms, fill)

    @property
    def is_formula(self) -> bool:
        return len(self.terms) > 1 or any(is_outer_product(term.value) for term in self.terms)

    def apply(self, scores: Tensor) -> Tensor:
        for term in self.terms:
            scores = ops.select(term.tensor(), scores, self.fill)
        return scores


@dataclass(frozen=True)
class Bias:
    """Is added to the scores."""

    value: Value[Any]

    @property
    def is_formula(self) -> bool:
        return is_outer_product(self.value)

    def apply(self, scores: Tensor) -> Tensor:
        return scores + widened(unbroadcast(self.value))


Mask: TypeAlias = Selection | Bias


def split_band(masks: list[Mask], shape: Sequence[Size]) -> tuple[list[Mask], Band | None]:
    """The causal band that one of the masks holds, if any does, and what is left of them."""
    *_, queries, keys = shape
    for at, mask in enumerate(masks):
        if isinstance(mask, Bias):
            if (fill := _fill(mask.value)) is None or not fill <= HIDDEN:
                continue
            mask = Selection.of(mask.value, False, fill)
        band, rest = _band_of(mask.terms, queries, keys)
        # With a finite fill, a query that sees no key attends to the hidden ones.
        sees_own_key = not rest and len(masks) == 1 and sizes.nonnegative(keys - queries)
        is_refilled = any(isinstance(m, Selection) and m.fill > -math.inf for m in masks[at + 1 :])
        if band and ((mask.fill == -math.inf and not is_refilled) or sees_own_key):
            left = [Selection(rest, mask.fill)] if rest else []
            return [*masks[:at], *left, *masks[at + 1 :]], band
    return masks, None


def _band_of(terms: Sequence[Term], queries: Size, keys: Size) -> tuple[Band | None, list[Term]]:
    offset, is_causal, windows, rest = keys - queries, False, [], []
    for term in terms:
        found = diagonals(*term) if term.value.type.shape[-2:] == (queries, keys) else None
        first, last = found or (None, None)
        holds_own_key = first is None or sizes.nonnegative(offset - first)
        if found and holds_own_key and last in (None, offset):
            is_causal |= last is not None
            windows += [] if first is None else [offset - first + 1]
        else:
            rest.append(term)
    window = functools.reduce(sizes.minimum, windows) if windows else None
    return Band(offset, window) if is_causal else None, rest


def _parts(value: Value[Any], is_nonzero: bool) -> list[Term] | None:
    """Simpler conditions that hold together just where this one does."""
    if (number := number_of(value)) is not None:
        return [] if bool(number) == is_nonzero else None
    if (op := value.op) is None or not op.operands:
        return None
    first, *others = op.operands
    kinds, numbers = [x.type.element_type.kind for x in (value, first)], map(number_of, others)
    if op.definition is broadcast_to or (op.definition is ops.cast and "b" in kinds):
        return [Term(first, is_nonzero)]
    if op.definition is ops.invert and "b" in kinds:
        return [Term(first, not is_nonzero)]
    if op.definition is (ops.bitwise_and if is_nonzero else ops.bitwise_or) and "b" in kinds:
        return [Term(x, is_nonzero) for x in op.operands]
    if op.definition in (ops.equal, ops.not_equal) and next(numbers) == 0:
        return [Term(first, is_nonzero == (op.definition is ops.not_equal))]
    if op.definition is ops.select:
        a, b = numbers
        if a is not None and b is not None and bool(a) != bool(b):
            return [Term(first, is_nonzero == bool(a))]
    return None


def _fill(bias: Value[Any]) -> float | None:
    """The one number besides zero that a bias holds, if it has no others."""
    while view := producer(bias, broadcast_to, reshape, slice_):
        bias = view.operands[0]
    if op := producer(bias, ops.select, trilu):
        numbers = {number_of(x) for x in op.operands[op.definition is ops.select :]} - {0}
        return numbers.pop() if len(numbers) == 1 else None
    if (array := bias.constant) is None or not array.size:
        return None
    least = array.min()
    return float(least) if ((array == 0) | (array == least)).all() else None


def _vectors(value: Value[Any]) -> list[Value[Any]] | None:
    """The rows and columns that a few elementwise ops make a matrix of, if it is made so."""
    found, pending = [], [value]
    for _ in range(2 * _MAX_OPS):
        if not is_matrix(x := pending.pop()):
            found.append(x)
        elif x.op and (x.op.definition is broadcast_to or x.op.has(lect.Elementwise)):
            pending += x.op.operands
        else:
            return None
        if not pending:
            return found
    return None


def is_outer_product(value: Value[Any]) -> bool:
    """Whether it is a formula of both a row and a column, such as `i[:, None] >= j`."""
    shapes = [(1, 1, *x.type.shape)[-2:] for x in _vectors(value) or ()]
    return any(rows != 1 for rows, _ in shapes) and any(columns != 1 for _, columns in shapes)


def unbroadcast(value: Value[Any]) -> Tensor:
    """What broadcasts to `value`. If that is made of rows and columns, it is built again here."""
    if view := producer(value, broadcast_to):
        return unbroadcast(view.operands[0])
    if value.op and is_matrix(value) and _vectors(value):
        return rebuilt(value.op, [unbroadcast(x) for x in value.op.operands])
    return Tensor(value)
