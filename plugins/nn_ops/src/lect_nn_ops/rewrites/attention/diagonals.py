"""Recognises a mask that keeps a run of diagonals, however a model spells it."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lect import Size, Value
from lect_nn_ops.ops import elementwise as ops
from lect_nn_ops.ops.indexing import from_sizes, iota
from lect_nn_ops.ops.padding import trilu
from lect_nn_ops.ops.views import broadcast_to, reshape, slice_
from lect_nn_ops.rewrites.operands import number_of, producer

Diagonals: TypeAlias = tuple[Size | None, Size | None]
"""The least and the most that `column - row` may be. None is no limit."""

_DEEPEST = 10
_COMPARISONS = {  # Each as `sign * (a - b) >= least`.
    ops.greater_equal: (1, 0),
    ops.greater: (1, 1),
    ops.less_equal: (-1, 0),
    ops.less: (-1, 1),
}


def diagonals(value: Value[Any], is_nonzero: bool, depth: int = _DEEPEST) -> Diagonals | None:
    """Where each matrix of `value` is nonzero, or is zero, if that is a run of diagonals."""
    if (array := value.constant) is not None:
        return _of_array((array != 0) == is_nonzero)
    if (op := value.op) is None or not depth:
        return None
    if op.definition in _COMPARISONS:
        (sign, least), (a, b) = (
            _COMPARISONS[op.definition],
            (_affine(x, depth) for x in op.operands),
        )
        if a is None or b is None or (difference := a.plus(b, -1))[:2] not in ((1, -1), (-1, 1)):
            return None
        bound = least - sign * difference.offset
        return _half(sign * difference.column > 0, sign * difference.column * bound, is_nonzero)
    if op.definition is trilu and number_of(op.operands[0]):
        keywords = trilu.keywords(op)
        return _half(keywords["upper"], keywords["k"], is_nonzero)
    if op.definition is reshape and op.operands[0].type.shape[-2:] == value.type.shape[-2:]:
        return diagonals(op.operands[0], is_nonzero, depth - 1)
    if op.definition is slice_ and op.attribute("steps")[-2:] == (1, 1):
        *_, row, column = op.attribute("starts")
        if found := diagonals(op.operands[0], is_nonzero, depth - 1):
            first, last = (None if limit is None else limit + row - column for limit in found)
            return first, last
    return None


def _half(is_upper: bool, k: Size, is_inside: bool) -> Diagonals:
    """The triangle that starts at diagonal k, or all that lies outside it."""
    if is_upper:
        return (k, None) if is_inside else (None, k - 1)
    return (None, k) if is_inside else (k + 1, None)


def _of_array(kept: np.ndarray[Any, Any]) -> Diagonals | None:
    rows, columns = kept.shape[-2:]
    matrix = kept.reshape(-1, rows, columns)[0] if kept.size else None
    if matrix is None or not (edges := np.concatenate([matrix[:0:-1, 0], matrix[0]])).any():
        return None
    first, last = (int(k) + 1 - rows for k in np.flatnonzero(edges)[[0, -1]])
    band = np.tri(rows, columns, last, bool) & ~np.tri(rows, columns, first - 1, bool)
    if not (kept == band).all():
        return None
    return None if first == 1 - rows else first, None if last == columns - 1 else last


class _Affine(NamedTuple):
    """Integers that are `row * i + column * j + offset` at (..., i, j)."""

    row: int
    column: int
    offset: Size

    def plus(self, other: _Affine, sign: int) -> _Affine:
        return _Affine(*[a + sign * b for a, b in zip(self, other, strict=True)])  # type: ignore[arg-type]


def _affine(value: Value[Any], depth: int) -> _Affine | None:
    element, shape = value.type.element_type, value.type.shape
    if element.kind != "i" or element.bits < 32 or not depth:  # Others could wrap.
        return None
    if (array := value.constant) is not None:
        line = array.ravel().astype(np.int64)
        steps = set(np.diff(line).tolist()) or {0}
        is_ordinary = line.size and len(steps) == 1 and np.abs(line).max() < 1 << 30
        return _along(shape, steps.pop(), int(line[0])) if is_ordinary else None
    if producer(value, iota):
        return _along(shape, 1, 0)
    if (op := producer(value, from_sizes)) and shape == (1,):
        return _Affine(0, 0, op.attribute("values")[0])
    op = producer(value, reshape, broadcast_to, ops.cast, ops.add, ops.subtract)
    parts = [_affine(x, depth - 1) for x in op.operands] if op else []
    if op is None or (first := parts[0]) is None or (last := parts[-1]) is None:
        return None
    if len(parts) == 2:
        return first.plus(last, 1 if op.definition is ops.add else -1)
    source = op.operands[0].type.shape
    if op.definition is not reshape or source[-2:] == shape[-2:]:
        return first
    return _along(shape, first.row + first.column, first.offset) if _is_line(source) else None


def _is_line(shape: tuple[Size, ...]) -> bool:
    return sum(extent != 1 for extent in shape) <= 1


def _along(shape: tuple[Size, ...], step: int, offset: Size) -> _Affine | None:
    """`offset + step * k` for the k-th element of a row or of a column."""
    rows, columns = (1, 1, *shape)[-2:]
    if step and not (_is_line(shape) and all(extent == 1 for extent in shape[:-2])):
        return None
    return _Affine(step * (rows != 1), step * (columns != 1), offset)
