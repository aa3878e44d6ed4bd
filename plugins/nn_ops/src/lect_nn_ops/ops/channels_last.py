"""Convolution and pooling with the channels as the last axis, where vectors can run along them.

The pass `channels-last` brings these in. Their attributes are those of the ops that they stand for.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lect import Size, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.channel_shuffle import channel_shuffle
from lect_nn_ops.ops.convolution import conv, conv_transpose
from lect_nn_ops.ops.normalization import ChannelLayout
from lect_nn_ops.ops.pooling import avg_pool, max_pool
from lect_nn_ops.shapes import require_rank


def to_last(x: Tensor) -> Tensor:
    """x with its second axis moved to the end."""
    require_rank(x, 3)
    return x.transpose(0, *range(2, x.ndim), 1)


def to_first(x: Tensor) -> Tensor:
    """The inverse of `to_last`."""
    require_rank(x, 3)
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


@NnDialect.op
def conv_channels_last(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
    input_layout: ChannelLayout = "NHWC",
    shuffle_groups: int = 1,
) -> Tensor:
    """`conv` with channels last in the result, of x after a `channel_shuffle` of so many groups."""
    x = to_first(x) if input_layout == "NHWC" else x
    x = x if shuffle_groups == 1 else channel_shuffle(x, groups=shuffle_groups)
    return to_last(conv(x, w, bias, strides=strides, pads=pads, dilations=dilations, groups=groups))


@NnDialect.op
def conv_transpose_channels_last(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
    output_padding: Sequence[Size] | None = None,
) -> Tensor:
    """`conv_transpose` with channels last."""
    window: dict[str, Any] = {"strides": strides, "pads": pads, "dilations": dilations}
    return to_last(
        conv_transpose(to_first(x), w, bias, **window, groups=groups, output_padding=output_padding)
    )


@NnDialect.op
def max_pool_channels_last(
    x: Tensor,
    *,
    kernel: Sequence[Size],
    strides: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    dilations: Sequence[int] | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`max_pool` with channels last."""
    window: dict[str, Any] = {
        "kernel": kernel,
        "strides": strides,
        "pads": pads,
        "dilations": dilations,
    }
    return to_last(max_pool(to_first(x), **window, ceil_mode=ceil_mode))


@NnDialect.op
def avg_pool_channels_last(
    x: Tensor,
    *,
    kernel: Sequence[Size],
    strides: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    dilations: Sequence[int] | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Tensor:
    """`avg_pool` with channels last."""
    window: dict[str, Any] = {
        "kernel": kernel,
        "strides": strides,
        "pads": pads,
        "dilations": dilations,
    }
    return to_last(
        avg_pool(to_first(x), **window, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
    )
