"""Ops that scale a tensor by its own statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from lect import LectError, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.activations import exp_or_zero
from lect_nn_ops.ops.elementwise import log1p, select, sqrt
from lect_nn_ops.ops.pooling import avg_pool
from lect_nn_ops.ops.reductions import reduce_max, reduce_mean, reduce_sum
from lect_nn_ops.ops.widening import computed_wide
from lect_nn_ops.shapes import divide_exactly, require_broadcast, require_rank, require_shape

ChannelLayout: TypeAlias = Literal["NCHW", "NHWC"]


@NnDialect.op
@computed_wide
def softmax(x: Tensor, *, axes: Sequence[int] = (-1,)) -> Tensor:
    """exp(x), scaled to sum to 1 over `axes`."""
    weights = exp_or_zero(x - reduce_max(x, axes=axes, keepdims=True))
    return weights * (1 / reduce_sum(weights, axes=axes, keepdims=True))


@NnDialect.op
@computed_wide
def log_softmax(x: Tensor, *, axes: Sequence[int] = (-1,)) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that rounds to 0."""
    shifted = x - reduce_max(x, axes=axes, keepdims=True)
    # The largest term is 1. Keeping it out of the sum lets log1p see how small the others are.
    is_largest = shifted == 0
    ties = reduce_sum(is_largest.astype(x.element_type), axes=axes, keepdims=True) - 1
    others = reduce_sum(select(is_largest, 0, exp_or_zero(shifted)), axes=axes, keepdims=True)
    return shifted - log1p(others + ties)


@NnDialect.op
@computed_wide
def norm(x: Tensor, *, axes: Sequence[int] = (-1,), eps: float = 1e-5) -> Tensor:
    """x / sqrt(sum of squares over `axes` + eps)."""
    return x * rsqrt_with_eps(reduce_sum(x * x, axes=axes, keepdims=True), eps)


@NnDialect.op
@computed_wide
def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axes: Sequence[int] = (-1,),
    eps: float = 1e-5,
) -> Tensor:
    """x with mean 0 and variance 1 over `axes`, times a scale, plus a bias. Those broadcast."""
    centred = x - reduce_mean(x, axes=axes, keepdims=True)
    return _affine(_rms_normalized(centred, axes, eps), scale, bias)


@NnDialect.op
@computed_wide
def rms_norm(
    x: Tensor, scale: Tensor | None = None, *, axes: Sequence[int] = (-1,), eps: float = 1e-5
) -> Tensor:
    """x / sqrt(mean of squares over `axes` + eps), times a scale that broadcasts."""
    return _affine(_rms_normalized(x, axes, eps), scale, None)


@NnDialect.op
@computed_wide
def instance_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, *, eps: float = 1e-5
) -> Tensor:
    """`layer_norm` over the axes after batch and channel, with a scale and bias a channel."""
    require_rank(x, 2)
    return _affine_by_channel(layer_norm(x, axes=range(2, x.ndim), eps=eps), scale, bias)


@NnDialect.op
@computed_wide
def group_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    groups: int,
    eps: float = 1e-5,
) -> Tensor:
    """`instance_norm` whose statistics span each of `groups` runs of channels."""
    require_rank(x, 2)
    members = divide_exactly(x.shape[1], groups, "channels") * math.prod(x.shape[2:])
    normal = layer_norm(x.reshape(x.shape[0], groups, members), eps=eps)
    return _affine_by_channel(normal.reshape(x.shape), scale, bias)


@NnDialect.op
@computed_wide
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    eps: float = 1e-5,
    layout: ChannelLayout = "NCHW",
) -> Tensor:
    """(x - mean) / sqrt(variance + eps) * scale + bias, each of those one value a channel.

    At any rank, the channels are the second axis in "NCHW" and the last in "NHWC".
    """
    scale, bias, mean, variance = (by_channel(v, x, layout) for v in (scale, bias, mean, variance))
    return (x - mean) * (scale * rsqrt_with_eps(variance, eps)) + bias


@NnDialect.op
@computed_wide
def batch_norm_train(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    moving_mean: Tensor,
    moving_variance: Tensor,
    *,
    eps: float = 1e-5,
    momentum: float = 0.9,
    layout: ChannelLayout = "NCHW",
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`batch_norm` by the batch's own statistics.

    Gives y, the batch's mean and biased variance, and the new moving mean and moving variance.
    """
    axes = batch_axes(x, layout)
    mean = reduce_mean(x, axes=axes)
    centred = x - by_channel(mean, x, layout)
    variance = reduce_mean(centred * centred, axes=axes)

    def moved(moving: Tensor, batch: Tensor) -> Tensor:
        require_shape(moving.shape, batch.shape, "a moving statistic")
        return moving * momentum + batch * (1 - momentum)

    y = batch_norm(x, scale, bias, mean, variance, eps=eps, layout=layout)
    return y, mean, variance, moved(moving_mean, mean), moved(moving_variance, variance)


@NnDialect.op
@computed_wide
def lrn(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    """x / (bias + alpha * mean of squares over `size` neighbouring channels) ** beta."""
    require_rank(x, 2)
    if size < 1:
        raise LectError(f"the size must be 1 or more, not {size}")
    squares = (x * x).reshape(x.shape[0], 1, x.shape[1], math.prod(x.shape[2:]))
    pads = ((size - 1) // 2, 0, size // 2, 0)
    mean = avg_pool(squares, kernel=(size, 1), pads=pads, count_include_pad=True)
    return x * (mean.reshape(x.shape) * alpha + bias) ** -beta


def rsqrt_with_eps(squares: Tensor, eps: float) -> Tensor:
    if not eps >= 0:
        raise LectError(f"eps must not be negative, but is {eps}")
    return 1 / sqrt(squares + eps)


def batch_axes(x: Tensor, layout: ChannelLayout) -> list[int]:
    """All the axes but that of the channels."""
    require_rank(x, 2)
    return [0, *range(2, x.ndim)] if layout == "NCHW" else list(range(x.ndim - 1))


def by_channel(vector: Tensor, x: Tensor, layout: ChannelLayout = "NCHW") -> Tensor:
    """A value for each channel of x, shaped to broadcast against it."""
    require_rank(x, 2)
    channels, *inner = x.shape[1:] if layout == "NCHW" else x.shape[-1:]
    require_shape(vector.shape, [channels], "an operand with a value for each channel")
    return vector.reshape(channels, *[1] * len(inner))


def _rms_normalized(x: Tensor, axes: Sequence[int], eps: float) -> Tensor:
    return x * rsqrt_with_eps(reduce_mean(x * x, axes=axes, keepdims=True), eps)


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    for operand in (scale, bias):
        if operand is not None:
            require_broadcast(operand.shape, x.shape)
    x = x if scale is None else x * scale
    return x if bias is None else x + bias


def _affine_by_channel(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    return _affine(x, *[None if v is None else by_channel(v, x) for v in (scale, bias)])
