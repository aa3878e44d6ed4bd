"""Gradient ops. Each takes the gradient of its op's result first, and gives the operands'."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lect import LectError, Size, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.convolution import conv, conv_transpose
from lect_nn_ops.ops.elementwise import select
from lect_nn_ops.ops.normalization import ChannelLayout, batch_axes, by_channel, rsqrt_with_eps
from lect_nn_ops.ops.reductions import reduce_sum
from lect_nn_ops.ops.sums import aligned_shapes
from lect_nn_ops.ops.views import slice_
from lect_nn_ops.ops.widening import computed_wide
from lect_nn_ops.ops.windows import window_dimensions
from lect_nn_ops.shapes import broadcast_shapes, common_element, divide_exactly, require_shape


@NnDialect.op
def relu_grad(dout: Tensor, out: Tensor) -> Tensor:
    """dout where `out`, the result of `relu`, is above zero, else 0."""
    common_element(dout, out, kinds="iuf")
    require_shape(dout.shape, out.shape, "dout")
    return select(out > 0, dout, 0)


@NnDialect.op
def elementwise_add_grad(
    dout: Tensor, x: Tensor, y: Tensor, *, axis: int = -1
) -> tuple[Tensor, Tensor]:
    """dx and dy of `elementwise_add`: dout, summed over the axes that each was broadcast along."""
    common_element(dout, x, y, kinds="iufc")
    x_shape, y_shape = aligned_shapes(x, y, axis)
    require_shape(dout.shape, broadcast_shapes(x_shape, y_shape), "dout")

    def summed_to(shape: Sequence[Size]) -> Tensor:
        axes = [k for k, extent in enumerate(shape) if extent == 1 != dout.shape[k]]
        return reduce_sum(dout, axes=axes) if axes else dout

    return summed_to(x_shape).reshape(x.shape), summed_to(y_shape).reshape(y.shape)


@NnDialect.op
@computed_wide
def batch_norm_grad(
    dy: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    eps: float = 1e-5,
    layout: ChannelLayout = "NCHW",
) -> tuple[Tensor, Tensor, Tensor]:
    """dx, dscale and dbias of `batch_norm_train`, given its batch mean and variance."""
    require_shape(dy.shape, x.shape, "dy")
    axes = batch_axes(x, layout)
    count = math.prod(x.shape[axis] for axis in axes)
    scale, mean, variance = (by_channel(v, x, layout) for v in (scale, mean, variance))
    inverse = rsqrt_with_eps(variance, eps)
    normal = (x - mean) * inverse
    dscale, dbias = reduce_sum(dy * normal, axes=axes), reduce_sum(dy, axes=axes)
    drift = normal * by_channel(dscale / count, x, layout) + by_channel(dbias / count, x, layout)
    return (dy - drift) * (scale * inverse), dscale, dbias


@NnDialect.op
def conv2d_grad(
    dy: Tensor,
    x: Tensor,
    w: Tensor,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
) -> tuple[Tensor, Tensor]:
    """dx and dw of a `conv` over two spatial axes."""
    if x.ndim != 4 or w.ndim != 4:
        raise LectError(f"x and w must have 4 axes, not {list(x.shape)} and {list(w.shape)}")
    window = window_dimensions(x, w.shape[2:], strides, pads, dilations)
    batch, depth = x.shape[0], divide_exactly(x.shape[1], groups, "channels")
    require_shape(w.shape, [w.shape[0], depth, *w.shape[2:]], "w")
    require_shape(dy.shape, [batch, w.shape[0], *(dim.output_size() for dim in window)], "dy")
    remainders = [dim.slack - dim.slack // dim.stride * dim.stride for dim in window]
    dx = conv_transpose(
        dy,
        w,
        strides=strides,
        pads=pads,
        dilations=dilations,
        groups=groups,
        output_padding=remainders,
    )
    # With batch and channel swapped, dy is a filter whose taps lie one stride apart.
    images = x.reshape(batch, groups, depth, *x.shape[2:]).transpose(2, 1, 0, 3, 4)
    images = images.reshape(depth, groups * batch, *x.shape[2:])
    filters = dy.transpose(1, 0, 2, 3)
    dw = conv(images, filters, strides=dilations, pads=pads, dilations=strides, groups=groups)
    dw = slice_(dw.transpose(1, 0, 2, 3), starts=[0] * 4, shape=w.shape, steps=[1] * 4)
    return dx, dw
