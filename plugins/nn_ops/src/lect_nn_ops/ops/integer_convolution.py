"""The convolution of quantised networks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lect import LectError, Size, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.channels_last import to_first, to_last
from lect_nn_ops.ops.convolution import conv
from lect_nn_ops.ops.normalization import ChannelLayout
from lect_nn_ops.shapes import common_element


@NnDialect.op
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
    layout: ChannelLayout = "NCHW",
) -> Tensor:
    """`conv` in i32 of integers of up to 8 bits, less their zero points.

    That of x is one number, and that of w may be one a filter. `layout` is of x and the result.
    """
    for operand, zero_point in (x, x_zero_point), (w, w_zero_point):
        if common_element(operand, zero_point, kinds="iu").bits > 8:
            raise LectError(f"takes integers of up to 8 bits, not {operand.element_type}")
    image = x.astype(np.int32)
    if x_zero_point is not None:
        image -= x_zero_point.astype(np.int32).reshape(())
    image = to_first(image) if layout == "NHWC" else image
    filters = centred_filters(w, w_zero_point)
    y = conv(image, filters, strides=strides, pads=pads, dilations=dilations, groups=groups)
    return to_last(y) if layout == "NHWC" else y


def centred_filters(w: Tensor, zero_point: Tensor | None) -> Tensor:
    if zero_point is None:
        return w.astype(np.int32)
    by_filter = zero_point.astype(np.int32).reshape(zero_point.size, *[1] * (w.ndim - 1))
    return w.astype(np.int32) - by_filter
