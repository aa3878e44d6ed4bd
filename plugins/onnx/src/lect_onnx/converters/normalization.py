"""Normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import lect
import lect_nn_ops as nn
from lect import Tensor
from lect_onnx.converters.axes import normalized
from lect_onnx.importing.registry import NodeInfo, converter


def _computed_in(element: lect.ElementType, op: Any, *operands: Any, **attributes: Any) -> Any:
    """ONNX lets the operands of a normalisation differ in type, and `nn` does not."""
    return op(*[None if x is None else x.astype(element) for x in operands], **attributes)


def _widest(*operands: Tensor | None, stash: lect.ElementType | None = None) -> lect.ElementType:
    """The operands' type if they have but one and f32 is enough, else one that holds them all."""
    elements = {x.element_type for x in operands if x is not None}
    if stash is not None and stash.bits > 32:
        elements.add(stash)
    return elements.pop() if len(elements) == 1 else max(elements, key=lambda e: e.bits).carrier


def p_norm(x: Tensor, p: int, axes: Sequence[int]) -> Tensor:
    """The norm, with the axes kept, in the type that x is computed in."""
    total = nn.reduce_sum(abs(x.astype(x.element_type.carrier)) ** p, axes=axes, keepdims=True)
    return total if p == 1 else nn.sqrt(total) if p == 2 else total ** (1 / p)


@converter("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    node: NodeInfo,
) -> Any:
    element, shape = _widest(x, scale, bias, mean, variance), x.shape
    operands = [x, scale, bias, mean, variance]
    if not spatial or x.ndim == 1:  # Each element of an item is a channel of its own.
        channels = math.prod(shape[1:])
        operands = [x.reshape(shape[0], channels), *(v.reshape(channels) for v in operands[1:])]
    if not (training_mode if node.opset >= 14 else any(node.outputs[1:])):
        y = _computed_in(element, nn.batch_norm, *operands, eps=epsilon)
        return y.reshape(shape).astype(x.element_type)
    y, *statistics = _computed_in(
        element, nn.batch_norm_train, *operands, eps=epsilon, momentum=momentum
    )
    moving_first = [
        s.reshape(mean.shape).astype(mean.dtype) for s in statistics[2:] + statistics[:2]
    ]
    return y.reshape(shape).astype(x.element_type), *moving_first


@converter("InstanceNormalization")
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return nn.instance_norm(x, scale, bias, eps=epsilon)


@converter("GroupNormalization")
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: NodeInfo,
) -> Any:
    if node.opset < 21:  # Then there was a scale and a bias for each group.
        shape = num_groups, x.shape[1] // num_groups
        scale, bias = (nn.broadcast_to(v[:, None], shape=shape).reshape(-1) for v in (scale, bias))
    element = _widest(x, stash=node.element_type(stash_type))
    y = _computed_in(element, nn.group_norm, x, scale, bias, groups=num_groups, eps=epsilon)
    return y.astype(x.element_type)


@converter("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: NodeInfo,
) -> Any:
    axes, stash = range(normalized(axis, x.ndim), x.ndim), node.element_type(stash_type)
    y = _computed_in(_widest(x, stash=stash), nn.layer_norm, x, scale, bias, axes=axes, eps=epsilon)
    if not any(node.outputs[1:]):
        return y.astype(x.element_type)
    stashed = x.astype(stash)
    mean = nn.reduce_mean(stashed, axes=axes, keepdims=True)
    variance = nn.reduce_mean((stashed - mean) ** 2, axes=axes, keepdims=True)
    return y.astype(x.element_type), mean, 1 / nn.sqrt(variance + epsilon)


@converter("RMSNormalization")
def rms_normalization(
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: NodeInfo,
) -> Any:
    axes = range(normalized(axis, x.ndim), x.ndim)
    element = _widest(x, scale, stash=node.element_type(stash_type))
    y = _computed_in(element, nn.rms_norm, x, scale, axes=axes, eps=epsilon)
    return y.astype(scale.element_type)


@converter("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    wide = x.astype(x.element_type.carrier)
    centred = wide - nn.reduce_mean(wide, axes=axes or None, keepdims=True)
    deviation = nn.sqrt(nn.reduce_mean(centred * centred, axes=axes or None, keepdims=True))
    return (centred / (deviation + epsilon)).astype(x.element_type)


@converter("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = p_norm(x, p, [axis])
    return nn.select(norm == 0, 0, x / norm).astype(x.element_type)


@converter("LRN")
def lrn(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    return nn.lrn(x, size=size, alpha=alpha, beta=beta, bias=bias)
