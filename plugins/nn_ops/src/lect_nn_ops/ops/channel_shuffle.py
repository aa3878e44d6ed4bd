"""ShuffleNet's exchange of channels between groups."""

from __future__ import annotations

import lect
from lect import LectError, Size, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.padding import pad
from lect_nn_ops.ops.views import narrowed, reshape, transpose
from lect_nn_ops.shapes import divide_exactly, normalize_axis, replaced


@NnDialect.op
def channel_shuffle(x: Tensor, *, groups: int, axis: int = 1) -> Tensor:
    """Interleaves `groups` runs of channels: channel c of group g goes to `c * groups + g`.

    The channels lie along `axis`: 1 for NCHW, and -1 for NHWC. Exact to the bit.
    """
    axis = normalize_axis(axis, x.ndim)
    members = divide_exactly(x.shape[axis], groups, "channels")
    grouped = reshape(x, shape=replaced(x.shape, axis, groups, members))
    swapped = transpose(grouped, axes=[*range(axis), axis + 1, axis, *range(axis + 2, x.ndim + 1)])
    return reshape(swapped, shape=x.shape)


@NnDialect.op
def shuffle_rows(
    x: Tensor, *, groups: int, group_channels: int, input_stride: int, output_stride: int
) -> Tensor:
    """`channel_shuffle` of each row of a flat buffer, which ends with its last row.

    What lies between the rows of the result is unspecified: a kernel does not write there.
    """
    channels = groups * group_channels
    if x.ndim != 1 or not 0 < channels <= min(input_stride, output_stride):
        raise LectError("needs a vector, and strides of at least one row of channels")
    rows = row_count(x.size, channels, input_stride)
    lect.require(rows - 1, f"{x.size} elements do not hold one row of {channels}")
    whole = pad(x, pads=[0, rows * input_stride - x.size])
    dense = narrowed(reshape(whole, shape=[rows, input_stride]), 1, 0, channels)
    shuffled = channel_shuffle(dense, groups=groups)
    spread = pad(shuffled, pads=[0, 0, 0, output_stride - channels])
    return narrowed(reshape(spread, shape=[-1]), 0, 0, row_span(rows, channels, output_stride))


def row_span(rows: Size, channels: int, stride: int) -> Size:
    """The elements from the start of the first row to the end of the last."""
    return (rows - 1) * stride + channels


def row_count(span: Size, channels: int, stride: int) -> Size:
    return (span + stride - channels) // stride
