"""Conversion between the orders in which images are stored."""

from __future__ import annotations

import lect
from lect import LectError, Size, Tensor, sizes
from lect.expr import CHANNEL_BLOCK, Layout
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.padding import pad
from lect_nn_ops.ops.views import narrowed, reshape, transpose
from lect_nn_ops.shapes import replaced, require_rank


@NnDialect.op
def convert_layout(
    x: Tensor, *, to: Layout, source: Layout = "NCHW", channels: Size | None = None
) -> Tensor:
    """x in another layout, with any number of spatial axes.

    "NC4HW4" has the shape [N, ceil(C / 4), H, W, 4], and zeros after the last channel. To drop
    those again, give the number of `channels`.
    """
    require_rank(x, 3 if source == "NC4HW4" else 2)
    if source == "NC4HW4":
        x = _unblocked(x, channels)
    elif source == "NHWC":
        x = _moved(x, x.ndim - 1, 1)
    if channels is not None:
        lect.require_equal(x.shape[1], channels, f"has {x.shape[1]} channels, not {channels}")
    if to == "NC4HW4":
        return _blocked(x)
    return _moved(x, 1, x.ndim - 1) if to == "NHWC" else x


def _moved(x: Tensor, axis: int, to: int) -> Tensor:
    order = list(replaced(range(x.ndim), axis))
    order.insert(to, axis)
    return transpose(x, axes=order)


def _blocked(x: Tensor) -> Tensor:
    blocks = (x.shape[1] + CHANNEL_BLOCK - 1) // CHANNEL_BLOCK
    ends = replaced([0] * x.ndim, 1, blocks * CHANNEL_BLOCK - x.shape[1])
    padded = pad(x, pads=[*[0] * x.ndim, *ends])
    return _moved(reshape(padded, shape=replaced(x.shape, 1, blocks, CHANNEL_BLOCK)), 2, x.ndim)


def _unblocked(x: Tensor, channels: Size | None) -> Tensor:
    *shape, block = x.shape
    if block != CHANNEL_BLOCK:
        raise LectError(f"NC4HW4 has a last axis of {CHANNEL_BLOCK}, unlike {list(x.shape)}")
    room = shape[1] * CHANNEL_BLOCK
    padded = reshape(_moved(x, x.ndim - 1, 2), shape=replaced(shape, 1, room))
    if channels is None:
        return padded
    spare = room - channels
    lect.require(
        sizes.minimum(channels, sizes.minimum(spare, CHANNEL_BLOCK - 1 - spare)),
        f"{channels} channels do not make {shape[1]} blocks",
    )
    return narrowed(padded, 1, 0, channels)
