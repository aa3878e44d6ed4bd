"""The rarer relatives of convolution and pooling, which need the positions that windows cover."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
from lect import LectError, Size, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.elementwise import select
from lect_nn_ops.ops.indexing import gather, gather_elements, iota
from lect_nn_ops.ops.normalization import by_channel
from lect_nn_ops.ops.pooling import max_pool
from lect_nn_ops.ops.reductions import argmax
from lect_nn_ops.ops.sampling import sample
from lect_nn_ops.ops.scatter import scatter_elements
from lect_nn_ops.ops.widening import computed_wide
from lect_nn_ops.ops.windows import WindowDimension, per_axis, window_dimensions
from lect_nn_ops.shapes import common_element, divide_exactly, require_rank, require_shape


def _input_indices(
    window: Sequence[WindowDimension], places: Sequence[Size], pooled: bool = False
) -> list[Any]:
    """For each axis, the index [taps, places] that each tap reads in each place.

    With `pooled`, only the taps that a pool visits.
    """
    shape = [*(dim.visited_taps if pooled else dim.taps for dim in window), *places]
    rank, position = (
        len(window),
        WindowDimension.visited_position if pooled else WindowDimension.position,
    )

    def arange(axis: int) -> Any:
        return iota(count=shape[axis]).reshape(shape[axis], *[1] * (2 * rank - 1 - axis))

    grids = [position(s, arange(rank + k), arange(k)) for k, s in enumerate(window)]
    flat = (math.prod(shape[:rank]), math.prod(places))
    return [np.broadcast_to(grid, shape).reshape(flat) for grid in grids]  # type: ignore[arg-type]


def _flat_positions(
    window: Sequence[WindowDimension], places: Sequence[Size], pooled: bool = False
) -> tuple[Any, Any]:
    """The row-major position [taps, places] in one image, and whether that is inside it."""
    flat: Any = 0
    inside: Any = True
    for dim, index in zip(window, _input_indices(window, places, pooled), strict=True):
        flat = flat * dim.extent + index
        inside = inside & (index >= 0) & (index < dim.extent)
    return flat, inside


def _zeros(like: Tensor, shape: Sequence[Size]) -> Any:
    return np.broadcast_to(lect.constant(0, like.element_type), shape)  # type: ignore[arg-type]


@NnDialect.op
def col2im(
    columns: Tensor,
    *,
    shape: Sequence[Size],
    kernel: Sequence[Size],
    strides: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    dilations: Sequence[int] | None = None,
) -> Tensor:
    """Adds windows [batch, channels * taps, places] up to images [batch, channels, *shape]."""
    common_element(columns, kinds="iufc")
    require_rank(columns, 3)
    taps = math.prod(per_axis("kernel", kernel, len(shape), 1, least=1))
    batch, size = columns.shape[0], math.prod(shape)
    channels = columns.shape[1] // taps
    window = window_dimensions(
        _zeros(columns, [batch, channels, *shape]), kernel, strides, pads, dilations
    )
    places = [dim.output_size() for dim in window]
    require_shape(columns.shape, [batch, channels * taps, math.prod(places)], "the columns")
    updates = columns.reshape(batch, channels, taps * math.prod(places))
    flat, inside = _flat_positions(window, places)
    # What falls into the padding goes to one element past the image.
    targets = np.broadcast_to(select(inside, flat, size).reshape(updates.shape[2:]), updates.shape)  # type: ignore[arg-type]
    canvas = _zeros(columns, [batch, channels, size + 1])
    summed = scatter_elements(canvas, targets, updates, axis=2, reduction="add")
    return summed[..., :size].reshape(batch, channels, *shape)  # type: ignore[no-any-return]


@NnDialect.op
def max_pool_indices(
    x: Tensor,
    *,
    kernel: Sequence[Size],
    strides: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    dilations: Sequence[int] | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """Where `max_pool` first finds each result, as a row-major position in its own channel."""
    best = max_pool(
        x, kernel=kernel, strides=strides, pads=pads, dilations=dilations, ceil_mode=ceil_mode
    )
    window, planes = window_dimensions(x, kernel, strides, pads, dilations), x.shape[0] * x.shape[1]
    flat, inside = _flat_positions(window, best.shape[2:], pooled=True)
    values = gather(x.reshape(planes, math.prod(x.shape[2:])), select(inside, flat, 0), axis=1)
    found = (values == best.reshape(planes, 1, flat.shape[1])) | (values != values)
    return gather_elements(flat, argmax(found & inside, axis=1), axis=0).reshape(best.shape)  # type: ignore[no-any-return]


@NnDialect.op
def max_unpool(x: Tensor, indices: Tensor, *, shape: Sequence[Size]) -> Tensor:
    """Zeros of `shape`, with each element of x at its index, a row-major position in all that."""
    require_shape(indices.shape, x.shape, "the indices")
    canvas = _zeros(x, [math.prod(shape)])
    return scatter_elements(canvas, indices.reshape(x.size), x.reshape(x.size)).reshape(shape)  # type: ignore[no-any-return]


@NnDialect.op
@computed_wide
def deform_conv(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
    offset_groups: int = 1,
) -> Tensor:
    """`conv` whose taps are moved by `offsets`, interpolated, and weighted by `mask`.

    `offsets` is [batch, offset_groups * taps * axes, places...], and `mask` lacks the `axes`.
    """
    if w.ndim != x.ndim:
        raise LectError(f"weights of shape {list(w.shape)} need the rank of {list(x.shape)}")
    window = window_dimensions(x, w.shape[2:], strides, pads, dilations)
    (batch, channels, *extents), rank = x.shape, len(window)
    places, taps = [dim.output_size() for dim in window], math.prod(w.shape[2:])
    lect.require_equal(
        channels, w.shape[1] * groups, f"the weights do not take {channels} channels"
    )
    require_shape(offsets.shape, [batch, offset_groups * taps * rank, *places], "the offsets")
    images, count = batch * offset_groups, math.prod(places)
    moves = offsets.reshape(images, taps, rank, count)
    at = [
        moves[:, :, k] + index.astype(x.dtype)
        for k, index in enumerate(_input_indices(window, places))
    ]
    depth = divide_exactly(channels, offset_groups, "channels")
    columns = sample(x.reshape(images, depth, *extents), *at)
    if mask is not None:
        require_shape(mask.shape, [batch, offset_groups * taps, *places], "the mask")
        columns = columns * mask.reshape(images, 1, taps, count)
    filters = w.reshape(groups, divide_exactly(w.shape[0], groups, "filters"), w.shape[1] * taps)
    y = filters @ columns.reshape(batch, groups, w.shape[1] * taps, count)
    y = y.reshape(batch, w.shape[0], *places)
    return y if bias is None else y + by_channel(bias, y)  # type: ignore[no-any-return]
