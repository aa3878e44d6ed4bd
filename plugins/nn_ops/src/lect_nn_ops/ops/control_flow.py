"""Branches and loops. Their regions may use values from outside, and are compiled like the rest.

A value that they pass along may be of any type, which a dialect then converts to tensors.
None is Pure, since a region may hold ops that are not, and the results may define sizes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
from lect import LectError, Region, ShapedType, Size, Tensor, Type, Value, sizes
from lect_kernel import experimental as kx
from lect_nn_ops.dialect import NnDialect


@NnDialect.op(traits=[kx.BranchLike])
def if_(condition: Tensor, *, then: Region, otherwise: Region) -> tuple[lect.Type, ...]:
    """What one of two regions gives. Their results must agree in all but their sizes."""
    _require_scalar(condition.type, np.bool_, "the condition")
    if then.block.arguments or otherwise.block.arguments:
        raise LectError("the branches take no arguments")
    first, second = _yielded_types(then), _yielded_types(otherwise)
    _require_compatible(first, second, "the branches")
    outer = _outer_symbols([], then, otherwise)
    return tuple(_joined_type(a, b, outer) for a, b in zip(first, second, strict=True))


@NnDialect.op(traits=[kx.LoopLike])
def loop(count: Tensor, condition: Tensor, *state: Value, body: Region) -> tuple[lect.Type, ...]:
    """Runs `body(iteration, *state)` while the condition holds, at most `count` times.

    The body gives the next condition, the next state, and any further values. The results are the
    last state, and each further value stacked over the iterations. A size of the state that
    changes must be a symbol of its own in the body's argument.
    """
    _require_scalar(count.type, np.int64, "the count")
    _require_scalar(condition.type, np.bool_, "the condition")
    taken, given = [argument.type for argument in body.block.arguments], _yielded_types(body)
    initial = [x.type for x in state]
    _require_compatible([count.type, *initial], taken, "the operands and the body's arguments")
    following, rows = given[: len(taken)], given[len(taken) :]
    _require_compatible(
        [condition.type, *initial], following, "the operands and the body's results"
    )
    outer = _outer_symbols(initial, body)
    for types in zip(taken[1:], initial, following[1:], strict=True):
        for own, *others in zip(*map(_shape, types), strict=True):
            is_free = isinstance(own, lect.Dim) and own.name and own.name not in outer
            if not is_free and others != [own, own]:
                raise LectError(f"the body takes {types[0]}, but gets {types[1]} and {types[2]}")
    for row in rows:
        if not isinstance(row, ShapedType):
            raise LectError(f"only tensors can be stacked over the iterations, not {row}")
    iterations = sizes.fresh()
    return (
        *(_joined_type(a, b, outer) for a, b in zip(initial, taken[1:], strict=True)),
        *(_shaped(row, [iterations, *_shape(_joined_type(row, row, outer))]) for row in rows),
    )


def _yielded_types(region: Region) -> list[Any]:
    terminator = region.block.terminator
    return [value.type for value in terminator.operands] if terminator else []


def _shape(type: Type) -> tuple[Size, ...]:
    return type.shape if isinstance(type, ShapedType) else ()


def _require_scalar(type: ShapedType, dtype: Any, what: str) -> None:
    if type.shape or type.element_type.dtype != dtype:
        raise LectError(f"{what} must be a {np.dtype(dtype)} of rank 0, not {type}")


def _require_compatible(first: Sequence[Type], second: Sequence[Type], what: str) -> None:
    if len(first) != len(second):
        raise LectError(f"{what} differ in number: {len(first)} and {len(second)}")
    for a, b in zip(first, second, strict=True):
        if not (isinstance(a, ShapedType) and isinstance(b, ShapedType)):
            if a is not b:
                raise LectError(f"{what} differ in type: {a} and {b}")
        elif a.element_type is not b.element_type or len(a.shape) != len(b.shape):
            raise LectError(f"{what} differ in element type or rank: {a} and {b}")


def _outer_symbols(operands: Sequence[Type], *regions: Region) -> frozenset[str]:
    types = [*operands, *(value.type for region in regions for value in region.captures())]
    return sizes.symbols(*(n for t in types for n in _shape(t)))


def _joined_type(a: Type, b: Type, outer: frozenset[str]) -> Type:
    """A type for values of either, with new symbols for sizes that differ or are a region's own."""
    if not isinstance(a, ShapedType):
        return a
    pairs = zip(a.shape, _shape(b), strict=True)
    return _shaped(
        a, [m if m == n and sizes.symbols(m) <= outer else sizes.fresh() for m, n in pairs]
    )


def _shaped(like: ShapedType, shape: Sequence[Size]) -> ShapedType:
    result: lect.ShapedType = like.ir_context.foundation.tensor_type(shape, like.element_type)
    return result
