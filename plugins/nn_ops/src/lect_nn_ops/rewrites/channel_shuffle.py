"""Finds a channel shuffle where a model splits an axis in two, swaps those, and joins them."""

from __future__ import annotations

from lect import Operation, Tensor, sizes
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.channel_shuffle import channel_shuffle
from lect_nn_ops.ops.views import reshape, transpose
from lect_nn_ops.rewrites.operands import private_producer, producer


@NnDialect.rewrite(reshape, phase="optimize", benefit=10)
def find_channel_shuffle(op: Operation) -> Tensor | None:
    swap = private_producer(op.operands[0], transpose)
    split = producer(swap.operands[0], reshape) if swap else None
    if swap is None or split is None:
        return None
    grouped, shape = split.result.type.shape, op.result.type.shape
    moved = [k for k, axis in enumerate(swap.attribute("axes")) if axis % len(grouped) != k]
    if len(moved) != 2 or not 0 < moved[0] == moved[1] - 1:  # Without a batch it is a transpose.
        return None
    groups, members = grouped[moved[0]], grouped[moved[1]]
    if not isinstance(groups, int) or groups < 2 or members in (0, 1):
        return None
    batch = sizes.product(grouped[: moved[0]])
    for axis, channels in enumerate(shape):
        if channels == groups * members and sizes.product(shape[:axis]) == batch:
            x = Tensor(split.operands[0])
            x = x if x.shape == shape else reshape(x, shape=shape)
            return channel_shuffle(x, groups=groups, axis=axis)
    return None
