"""Axes that are inputs, and so may be known only at run time.

Ops take their axes as attributes. Where axes come as data, converters compute sizes from them and
reshape, so that the op acts on fixed axes of a tensor whose sizes vary.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import LectError, Size, Tensor
from lect_onnx.errors import UnsupportedError
from lect_onnx.importing.value import OnnxValue, sizes_of, sizes_tensor


def normalized(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise LectError(f"there is no axis {axis} at rank {rank}")
    return axis % rank


def length_of(vector: OnnxValue) -> int:
    count = vector.size
    if not isinstance(count, int):
        raise UnsupportedError("the number of its axes depends on data")
    return count


def axis_positions(axes: OnnxValue, rank: int) -> Tensor:
    """The axes as a vector of int64, counted from the front. One out of range is an error."""
    return nn.gather(np.arange(rank), axes.tensor.reshape(length_of(axes)))


def _matches(axes: OnnxValue, rank: int) -> Tensor:
    return axis_positions(axes, rank)[:, None] == np.arange(rank)


def axis_mask(axes: OnnxValue, rank: int) -> Tensor:
    """For each axis of a tensor, whether `axes` has it."""
    return nn.reduce_max(_matches(axes, rank), axes=[0])


def by_axis(values: Tensor, axes: OnnxValue, rank: int, default: Any) -> Any:
    """Spreads a value for each of `axes` over all the axes of a tensor."""
    spread = nn.select(_matches(axes, rank), values.astype(np.int64)[:, None], 0)
    return nn.select(axis_mask(axes, rank), nn.reduce_sum(spread, axes=[0]), default)


def without_axes(shape: Sequence[Size], axes: OnnxValue) -> tuple[Size, ...]:
    """What is left of a shape when `axes` are taken out."""
    rank = len(shape)
    kept = ~axis_mask(axes, rank)
    lands = kept & (count_before(kept) == np.arange(rank - length_of(axes))[:, None])
    return sizes_of(nn.reduce_sum(nn.select(lands, sizes_tensor(shape), 0), axes=[1]))


def count_before(mask: Tensor) -> Tensor:
    """For each element of a vector of bools, how many before it are true."""
    earlier = np.tri(len(mask), k=-1, dtype=bool)
    return nn.reduce_sum((mask & earlier).astype(np.int64), axes=[1])


def around_axis(shape: Sequence[Size], axis: OnnxValue) -> tuple[Size, ...]:
    """The number of elements before an axis, along it and after it."""
    side = nn.sign(np.arange(len(shape)) - axis_positions(axis, len(shape)))
    factors = nn.select(side == np.array([[-1], [0], [1]]), sizes_tensor(shape), 1)
    return sizes_of(nn.reduce_prod(factors, axes=[1]))
