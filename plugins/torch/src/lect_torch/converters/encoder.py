"""The one op that `torch.nn.TransformerEncoderLayer` becomes when it needs no gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import Tensor
from lect_torch.converters.registry import ResultType, aten, converts

_MASK_OF_KEYS = 1  # The other kinds of mask broadcast against the scores as they are.


@converts(aten._transformer_encoder_layer_fwd.default)
def encoder_layer(
    result: ResultType,
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    scale_1: Tensor,
    bias_1: Tensor,
    scale_2: Tensor,
    bias_2: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    batch, length, depth = *x.shape[:2], width // heads
    visible = None
    if mask is not None:  # Whatever its dtype, it hides where it is not zero.
        visible = ~(mask[:, None, None] if mask_type == _MASK_OF_KEYS else mask).astype(np.bool_)

    def attend(x: Tensor) -> Any:
        parts = (x @ qkv_weight.T + qkv_bias).reshape(batch, length, 3, heads, depth)
        query, key, value = parts.transpose(2, 0, 3, 1, 4)
        attended = nn.attention(query, key, value, visible, scale=depth**-0.5)
        return attended.swapaxes(1, 2).reshape(x.shape) @ out_weight.T + out_bias

    def feed_forward(x: Tensor) -> Any:
        return (nn.gelu if use_gelu else nn.relu)(
            x @ up_weight.T + up_bias
        ) @ down_weight.T + down_bias

    for block, scale, bias in ((attend, scale_1, bias_1), (feed_forward, scale_2, bias_2)):
        if norm_first:
            x = x + block(nn.layer_norm(x, scale, bias, eps=eps))
        else:
            x = nn.layer_norm(x + block(x), scale, bias, eps=eps)
    return x
