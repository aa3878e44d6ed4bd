"""Attention with its projections, masks, caches and rotary embeddings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import LectError, Size, Tensor, sizes
from lect_onnx.converters.attention import by_head, by_position, rotary_embedding
from lect_onnx.converters.broadcasting import expanded
from lect_onnx.converters.linear import matmul
from lect_onnx.converters.microsoft import contrib, refuse
from lect_onnx.converters.microsoft.fused import plus
from lect_onnx.converters.microsoft.quantized import matmul_integer_to_float
from lect_onnx.errors import UnsupportedError
from lect_onnx.importing.registry import NodeInfo
from lect_onnx.importing.value import OnnxValue


def _visible_keys(mask: Tensor, batch: Size, keys: Size) -> Tensor:
    """A mask has ones for the keys, or for each item their end and perhaps their start."""
    if mask.ndim in (2, 3):
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    if mask.ndim != 1 or mask.shape[0] == 3 * batch + 2:
        raise UnsupportedError(f"a mask of the shape {list(mask.shape)} is not supported")
    bounds, key = mask.astype(np.int64).reshape(mask.size, 1, 1, 1), nn.iota(count=keys)
    if mask.shape[0] == 2 * batch:
        return (key < bounds[:batch]) & (key >= bounds[batch:])
    return key < bounds


def _attend(
    heads: Sequence[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    **others: int,
) -> Tensor:
    refuse(**others)
    q, k, v = heads
    shape = *q.shape[:3], k.shape[2]
    terms = [] if bias is None else [expanded(bias, shape)]
    if mask is not None:
        hidden = lect.constant(mask_filter_value, q.element_type)
        terms.append(expanded(nn.select(_visible_keys(mask, shape[0], shape[3]), 0, hidden), shape))
    added = sum(terms[1:], terms[0]) if terms else None
    y = nn.attention(q, k, v, added, scale=_scale(q, scale), causal=bool(unidirectional))
    return by_position(y)


def _scale(q: Tensor, given: float) -> float:
    if not given and not isinstance(q.shape[3], int):
        raise UnsupportedError("the width of a head must be fixed")
    return given or float(int(q.shape[3]) ** -0.5)


def _self_attention(
    parts: Sequence[Tensor], past: Tensor | None, heads: int, *masks: Any, **options: Any
) -> Any:
    q, k, v = (by_head(x, heads) for x in parts)
    if past is not None:
        k, v = nn.concat(past[0], k, axis=2), nn.concat(past[1], v, axis=2)
    present = nn.concat(k[None], v[None]) if k.shape == v.shape else None
    return _attend([q, k, v], *masks, **options), present


@contrib("Attention")
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    node: NodeInfo,
    **options: Any,
) -> Any:
    widths: Sequence[Size] = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    parts = nn.split(plus(matmul(x, weights, node=node), bias), sizes=widths, axis=2)
    return _self_attention(parts, past, num_heads, mask, attention_bias, **options)


@contrib("QAttention")
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None,
    x_zero: Tensor | None,
    weight_zero: Tensor | None,
    past: Tensor | None,
    *,
    num_heads: int,
    node: NodeInfo,
    **options: Any,
) -> Any:
    projected = matmul_integer_to_float(
        x, weights, x_scale, weight_scale, x_zero, weight_zero, bias, node=node
    )
    parts = nn.split(projected, sizes=[weights.shape[1] // 3] * 3, axis=2)
    return _self_attention(parts, past, num_heads, mask, None, **options)


@contrib("MultiHeadAttention")
def multi_head_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    attention_bias: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    *,
    num_heads: int,
    **options: Any,
) -> Any:
    parts = []
    for x in (x for x in (query, key, value) if x is not None):
        is_packed = x.ndim == 5  # As [batch, positions, heads, parts, width].
        parts += (
            [x[:, :, :, k].reshape(*x.shape[:2], -1) for k in range(int(x.shape[3]))]
            if is_packed
            else [x]
        )
    if len(parts) != 3:
        raise LectError("needs queries, keys and values")
    if bias is not None:
        widths = [x.shape[2] if x.ndim == 3 else x.shape[1] * x.shape[3] for x in parts]
        pairs = zip(parts, nn.split(bias, sizes=widths), strict=True)
        parts = [x + shift if x.ndim == 3 else x for x, shift in pairs]
    q, k, v = (by_head(x, num_heads) for x in parts)
    if past_key is not None and past_value is not None:
        k, v = nn.concat(past_key, k, axis=2), nn.concat(past_value, v, axis=2)
    return _attend([q, k, v], mask, attention_bias, **options), k, v


@contrib("RotaryEmbedding")
def rotary(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # ONNX Runtime ignores it too.
    is_packed_batching: int = 0,
) -> Tensor:
    refuse(is_packed_batching=is_packed_batching)
    if positions.ndim < 2:  # That of the first.
        positions = positions.reshape(1, 1) + nn.iota(count=x.shape[-2])
    heads = num_heads or x.shape[-1] // (2 * cos.shape[1])
    options = {"interleaved": interleaved, "rotary_embedding_dim": rotary_embedding_dim}
    return rotary_embedding(x, cos, sin, positions, num_heads=int(heads), **options)


def _appended(past: Tensor | None, new: Tensor, starts: Tensor, capacity: Size) -> Tensor:
    """A cache in which each item's new positions follow its own past ones, with zeros after."""
    count = new.shape[2]
    at = nn.iota(count=capacity) - starts[:, None]
    rows = nn.minimum(nn.maximum(at, 0), count - 1)[:, :, None]
    moved = nn.gather_nd(new.transpose(0, 2, 1, 3), rows, batch_dims=1).transpose(0, 2, 1, 3)
    present = nn.select((at < count)[:, None, :, None], moved, 0)
    if past is None:
        return present
    old = nn.pad(past, pads=[*[0] * 6, capacity - past.shape[2], 0])
    return nn.select((at < 0)[:, None, :, None], old, present)


@contrib("GroupQueryAttention")
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: OnnxValue,
    cos: Tensor | None,
    sin: Tensor | None,
    positions: Tensor | None,
    bias: Tensor | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> Any:
    refuse(smooth_softmax=smooth_softmax == 1)
    if key is None or value is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = nn.split(by_head(query, sum(counts)), sizes=counts, axis=1)
    else:
        q, k, v = (
            by_head(query, num_heads),
            by_head(key, kv_num_heads),
            by_head(value, kv_num_heads),
        )
    count, (total,) = q.shape[2], total_length.sizes()
    lect.require(total - count, "the total length is less than that of the queries")
    # A first prompt is padded on the right. Later, each item's last position tells where it is.
    last = last_positions.astype(np.int64).reshape(q.shape[0])
    starts = nn.select(lect.constant(total, np.int64) == count, 0, last + 1 - count)
    rows = starts[:, None] + nn.iota(count=count)
    if do_rotary and cos is not None and sin is not None:
        options = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * int(cos.shape[1])}
        places = rows if positions is None else positions
        q, k = (rotary_embedding(x, cos, sin, places, **options) for x in (q, k))
    capacity = total if past_key is None else sizes.maximum(total, past_key.shape[2])
    keys, values = (
        _appended(past_key, k, starts, capacity),
        _appended(past_value, v, starts, capacity),
    )

    def score(s: Tensor) -> Tensor:
        s = nn.tanh(s / softcap) * softcap if softcap > 0 else s
        s = s if bias is None else s + expanded(bias.astype(s.element_type), s.shape)
        age = rows[:, None, :, None] - nn.iota(count=total)
        is_seen = (age >= 0) & (age < local_window_size) if local_window_size > 0 else age >= 0
        return nn.select(is_seen, s, -math.inf)

    scores = q.ir_context.foundation.tensor_type([*q.shape[:3], total], q.element_type.carrier)
    filled = [
        nn.slice_(x, starts=[0] * 4, shape=[*x.shape[:2], total, x.shape[3]], steps=[1] * 4)
        for x in (keys, values)
    ]
    y = nn.attention(
        q, *filled, scale=_scale(q, scale), causal=True, score=lect.trace_region(score, scores)
    )
    return by_position(y), keys, values
