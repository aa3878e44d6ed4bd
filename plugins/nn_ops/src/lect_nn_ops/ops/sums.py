"""Sums of several tensors, and running sums and products."""

from __future__ import annotations

import functools

import lect
from lect import LectError, ShapedType, Size, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.elementwise import add
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.shapes import common_element, normalize_axis


@NnDialect.op(traits=[lect.Elementwise])
def add_n(*terms: Tensor) -> Tensor:
    """The sum of the terms, which broadcast, from left to right."""
    element = common_element(*terms, kinds="iufc")
    return functools.reduce(add, map(widened, terms)).astype(element)


@NnDialect.op
def elementwise_add(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """x + y, where the axes of the one of lower rank start at `axis`; with -1 they end together."""
    x_shape, y_shape = aligned_shapes(x, y, axis)
    return add(x.reshape(x_shape), y.reshape(y_shape))


def aligned_shapes(x: Tensor, y: Tensor, axis: int) -> list[tuple[Size, ...]]:
    """The shapes of the operands of `elementwise_add`, brought to one rank."""
    spare = abs(x.ndim - y.ndim)
    if not -1 <= axis <= spare:
        raise LectError(f"cannot align {list(x.shape)} and {list(y.shape)} at axis {axis}")
    before = spare if axis == -1 else axis
    return [
        (1,) * before + t.shape + (1,) * (spare - before)
        if t.ndim < max(x.ndim, y.ndim)
        else t.shape
        for t in (x, y)
    ]


def _scanned_type(x: Tensor, axis: int) -> ShapedType:
    common_element(x, kinds="iufc")
    normalize_axis(axis, x.ndim)
    return x.type


@NnDialect.op(traits=[lect.Pure])
def cumsum(
    x: Tensor, *, axis: int = -1, exclusive: bool = False, reverse: bool = False
) -> ShapedType:
    """Running sums: if `exclusive` without each element itself, if `reverse` from the end."""
    return _scanned_type(x, axis)


@NnDialect.op(traits=[lect.Pure])
def cumprod(
    x: Tensor, *, axis: int = -1, exclusive: bool = False, reverse: bool = False
) -> ShapedType:
    """Running products, as `cumsum` takes them."""
    return _scanned_type(x, axis)
