"""Float ops that stand for several standard ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import Tensor
from lect_onnx.converters.axes import normalized
from lect_onnx.converters.broadcasting import expanded
from lect_onnx.converters.casts import widened
from lect_onnx.converters.convolution import conv
from lect_onnx.converters.linear import gemm, matmul
from lect_onnx.converters.microsoft import contrib
from lect_onnx.converters.normalization import rms_normalization
from lect_onnx.errors import UnsupportedError
from lect_onnx.importing.registry import NodeInfo, converter

_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "": lambda x: x,
    "Relu": nn.relu,
    "Tanh": nn.tanh,
    "Sigmoid": nn.sigmoid,
    "Softplus": nn.softplus,
    "Softsign": nn.softsign,
    "HardSwish": lambda x, *_: nn.hard_swish(x),
    "Clip": lambda x, low, high: nn.minimum(nn.maximum(x, low), high),
    "Elu": lambda x, alpha=1.0: nn.elu(x, alpha=alpha),
    "LeakyRelu": lambda x, alpha=0.01: nn.leaky_relu(x, alpha=alpha),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: nn.hard_sigmoid(x, alpha=alpha, beta=beta),
}


def _activated(x: Tensor, name: str, parameters: Sequence[float | None]) -> Any:
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name!r} is not supported")
    return _ACTIVATIONS[name](x, *[each for each in parameters if each is not None])


def plus(x: Tensor, *terms: Tensor | None) -> Tensor:
    for term in terms:
        x = x if term is None else x + expanded(term, x.shape)
    return x


@contrib("Gelu", "BiasGelu", "FastGelu")
def gelu(x: Tensor, bias: Tensor | None, *, node: NodeInfo) -> Tensor:
    return nn.gelu(plus(x, bias), approximate="tanh" if node.op_type == "FastGelu" else "none")


@contrib("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return nn.silu(x) if alpha == 1 else x * nn.sigmoid(x * alpha)


@contrib("FusedConv")
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Any:
    return _activated(plus(conv(x, w, bias, **window), residual), activation, activation_params)


@contrib("FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    node: NodeInfo,
    **others: Any,
) -> Any:
    product = gemm(a, b, c, node=node, **others)
    return _activated(product, activation, [activation_alpha, activation_beta])


@contrib("FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
    node: NodeInfo,
) -> Tensor:
    def arranged(x: Tensor, has_rows_first: int, is_transposed: int) -> Tensor:
        x = x.transpose(*range(1, x.ndim - 1), 0, x.ndim - 1) if has_rows_first else x
        return x.mT if is_transposed and x.ndim > 1 else x

    product = matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB), node=node)
    return product if alpha == 1 else product * alpha


def _statistics(x: Tensor, axes: Sequence[int], epsilon: float, centres: bool) -> list[Tensor]:
    """The mean and the inverse standard deviation, which training keeps."""
    wide = widened(x)
    mean = nn.reduce_mean(wide, axes=axes, keepdims=True)
    spread = nn.reduce_mean((wide - mean if centres else wide) ** 2, axes=axes, keepdims=True)
    return [mean, 1 / nn.sqrt(spread + epsilon)]


@converter("SimplifiedLayerNormalization")  # ONNX Runtime has this one in the standard domain.
def simplified_layer_normalization(
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: NodeInfo,
) -> Any:
    y = rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type, node=node)
    axes = range(normalized(axis, x.ndim), x.ndim)
    return y, _statistics(x, axes, epsilon, centres=False)[1] if node.wants(1) else None


@contrib("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    *rest: Tensor | None,
    epsilon: float = 1e-12,
    node: NodeInfo,
) -> Any:
    centres = node.op_type == "SkipLayerNormalization"
    shift, bias = [*rest, None, None][:2] if centres else [None, *rest, None][:2]
    total = plus(x, skip, bias)
    if centres:
        y = nn.layer_norm(total, scale, shift, axes=[-1], eps=epsilon)
    else:
        y = nn.rms_norm(total, scale, axes=[-1], eps=epsilon)
    is_training = node.wants(1) or node.wants(2)
    return y, *(_statistics(total, [-1], epsilon, centres) if is_training else [None] * 2), total


@contrib("EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Tensor,
    segments: Tensor | None,
    words: Tensor,
    by_position: Tensor,
    by_segment: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None,
    positions: Tensor | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Any:
    positions = nn.iota(count=ids.shape[1]) if positions is None else positions
    total = plus(nn.gather(words, ids), nn.gather(by_position, positions))
    if segments is not None and by_segment is not None:
        total = plus(total, nn.gather(by_segment, segments))
    is_token = ids != ids if mask is None else mask == 1
    lengths = nn.reduce_sum(is_token.astype(np.int32), axes=[1])
    return nn.layer_norm(total, scale, shift, axes=[-1], eps=epsilon), lengths, total
