"""Ops that pick elements by position, and that make positions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import LectError, Size, Tensor
from lect_kernel import experimental as kx
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.shapes import common_element, normalize_axis, replaced, require_rank, require_shape

_FIXED_FAN_IN, _FREE_FAN_IN = 32, 8


def wrapped(position: kernel.Scalar, extent: Size) -> Any:
    """An index from data, where a negative one counts from the end."""
    if position.element.kind == "u":
        return position
    wide = position.astype(np.int64)
    moved = wide + extent  # One that stays out of range is reported as it was given.
    return kx.where(moved.view(np.uint64) < kernel.scalar(extent, np.uint64), moved, wide)


@NnDialect.op
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """`np.take`. A negative index counts from the end, and one out of range is an error."""
    common_element(indices, kinds="iu")
    axis = normalize_axis(axis, x.ndim)
    end = axis + indices.ndim

    def element(*i: Any) -> kernel.Scalar:
        position = wrapped(kernel.element(indices, i[axis:end]), x.shape[axis])
        return kernel.element(x, [*i[:axis], position, *i[end:]])

    return kernel.compute(replaced(x.shape, axis, *indices.shape), element)


def require_element_indices(x: Tensor, indices: Tensor, axis: int) -> None:
    """The rule on the indices of `gather_elements` and `scatter_elements`."""
    common_element(indices, kinds="iu")
    message = f"indices of shape {list(indices.shape)} do not fit into {list(x.shape)}"
    if indices.ndim != x.ndim:
        raise LectError(message)
    for count, extent in zip(replaced(indices.shape, axis), replaced(x.shape, axis), strict=True):
        lect.require(extent - count, message)


@NnDialect.op
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """For each index, the element of x at the same place, but at that index along `axis`."""
    axis = normalize_axis(axis, x.ndim)
    require_element_indices(x, indices, axis)

    def element(*i: Any) -> kernel.Scalar:
        position = wrapped(kernel.element(indices, i), x.shape[axis])
        return kernel.element(x, replaced(i, axis, position))

    return kernel.compute(indices.shape, element)


def index_depth(indices: Tensor, rank: int) -> int:
    """How many of `rank` axes each row of the indices of `gather_nd` or `scatter_nd` addresses."""
    common_element(indices, kinds="iu")
    require_rank(indices, 1)
    depth = indices.shape[-1]
    if not isinstance(depth, int) or depth > rank:
        raise LectError(f"the last size of the indices must be known and <= {rank}, not {depth}")
    return depth


@NnDialect.op
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """`x[tuple(row)]` for each row of the indices, after `batch_dims` axes that the two share."""
    depth, rows = index_depth(indices, x.ndim - batch_dims), indices.ndim - 1
    if not 0 <= batch_dims <= rows:
        raise LectError(f"batch_dims must be from 0 to {rows}, not {batch_dims}")
    require_shape(indices.shape[:batch_dims], x.shape[:batch_dims], "the batch of the indices")

    def element(*i: Any) -> kernel.Scalar:
        position = [
            wrapped(kernel.element(indices, [*i[:rows], k]), x.shape[batch_dims + k])
            for k in range(depth)
        ]
        return kernel.element(x, [*i[:batch_dims], *position, *i[rows:]])

    return kernel.compute([*indices.shape[:-1], *x.shape[batch_dims + depth :]], element)


@NnDialect.op
def concat(*parts: Tensor, axis: int = 0) -> Tensor:
    """The parts, one after another along `axis`."""
    common_element(*parts, kinds="biufcV")
    axis = normalize_axis(axis, parts[0].ndim)
    message = f"cannot join the shapes {[list(x.shape) for x in parts]} along axis {axis}"
    shape = list(parts[0].shape)
    for part in parts[1:]:
        if part.ndim != len(shape):
            raise LectError(message)
        for k, extent in enumerate(part.shape):
            shape[k] = (
                shape[k] + extent if k == axis else lect.require_equal(shape[k], extent, message)
            )
    # Each element costs a masked load from every part, so many parts are joined in groups first.
    fan_in = _FIXED_FAN_IN if isinstance(shape[axis], int) else _FREE_FAN_IN
    if len(parts) > fan_in:
        count = min(fan_in, -(-len(parts) // fan_in))
        ends = itertools.pairwise(len(parts) * k // count for k in range(count + 1))
        groups = [kx.materialize(concat(*parts[a:b], axis=axis)) for a, b in ends]
        return _joined(groups, shape, axis)
    return _joined(parts, shape, axis)


def _joined(parts: Sequence[Tensor], shape: Sequence[Size], axis: int) -> Tensor:
    def element(*i: Any) -> kernel.Scalar:
        start: Size = 0
        value: Any = 0
        for part in parts:
            value = kernel.padded(part, value)[replaced(i, axis, i[axis] - start)]
            start += part.shape[axis]
        return value  # type: ignore[no-any-return]

    return kernel.compute(shape, element)


@NnDialect.op
def iota(*, count: Size) -> Tensor:
    """0, 1, ... up to but without `count`, as int64."""
    lect.require(count, f"the count {count} must not be negative")
    return kernel.compute([count], lambda i: i)


@NnDialect.op
def from_sizes(*, values: Sequence[Size]) -> Tensor:
    """A vector of int64 that holds sizes, such as those of a shape."""

    def element(i: kernel.Scalar) -> Any:
        value: Any = 0
        for at, size in enumerate(values):
            value = kx.where(i == at, size, value)
        return value

    return kernel.compute([len(values)], element)
