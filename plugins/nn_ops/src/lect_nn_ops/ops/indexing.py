"""Ops that pick elements by position, and that make positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import LectError, Size, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.shapes import common_element, normalize_axis, replaced


def wrapped(position: kernel.Scalar, extent: Size) -> Any:
    """An index from data, where a negative one counts from the end."""
    if position.element.kind == "u":
        return position
    wide = position.astype(np.int64)
    return np.where(wide < 0, wide + extent, wide)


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


@NnDialect.op
def concat(*parts: Tensor, axis: int = 0) -> Tensor:
    """The parts, one after another along `axis`."""
    common_element(*parts)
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
    return kernel.compute([count], lambda i: i)


@NnDialect.op
def from_sizes(*, values: Sequence[Size]) -> Tensor:
    """A vector of int64 that holds sizes, such as those of a shape."""

    def element(i: kernel.Scalar) -> Any:
        value: Any = 0
        for at, size in enumerate(values):
            value = np.where(i == at, size, value)  # type: ignore[arg-type]
        return value

    return kernel.compute([len(values)], element)
