"""Attention and rotary embeddings, as the matrix products and softmax that rewrites can fuse."""

from __future__ import annotations

import math
from typing import Any

import lect
import lect_nn_ops as nn
from lect import LectError, Size, Tensor
from lect_onnx.importing.registry import NodeInfo, converter


def _by_head(x: Tensor, heads: int | None) -> Any:
    """[batch, heads, positions, width], from that or from [batch, positions, heads * width]."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads:
        raise LectError(f"{list(x.shape)} must have 4 axes, or 3 and a number of heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def _by_position(x: Tensor) -> Any:
    batch, heads, positions, width = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, positions, heads * width)


def _shared_among(x: Tensor, heads: Size) -> Any:
    """Repeats each head of keys or values for the group of query heads that shares it."""
    batch, groups, *rest = x.shape
    if groups in (1, heads):
        return x
    copies = nn.broadcast_to(x[:, :, None], shape=[batch, groups, heads // groups, *rest])
    return copies.reshape(batch, heads, *rest)


@converter("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    lengths: Tensor | None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    node: NodeInfo,
) -> Any:
    q, k, v = (
        _by_head(query, q_num_heads),
        _by_head(key, kv_num_heads),
        _by_head(value, kv_num_heads),
    )
    element, (_, heads, queries, width) = q.element_type, q.shape
    if (past_key is None) != (past_value is None) or not (past_key is None or lengths is None):
        raise LectError("takes past keys and past values together, and then no lengths")
    first: Any = 0 if past_key is None else past_key.shape[2]
    if past_key is not None and past_value is not None:
        k, v = nn.concat(past_key, k, axis=2), nn.concat(past_value, v, axis=2)

    columns = nn.iota(count=k.shape[2])
    conditions = []
    if lengths is not None:
        lengths = lengths.reshape(lengths.size, 1, 1, 1)
        conditions.append(columns < lengths)
        first = lengths - queries
    rows = nn.iota(count=queries)[:, None] + first
    if is_causal or right_window_size >= 0:
        conditions.append(columns <= (rows if is_causal else rows + right_window_size))
    if left_window_size >= 0:
        conditions.append(columns >= rows - left_window_size)
    wide = element.carrier
    bias = _bias(mask, conditions, k.shape[2], wide)

    if scale is None and isinstance(width, int):
        scale = max(width, 1) ** -0.5
    factor = lect.constant(width, wide) ** -0.5 if scale is None else scale
    keys, values = (_shared_among(x.astype(wide), heads) for x in (k, v))
    product = nn.matmul(q.astype(wide), keys.mT) * factor
    capped = nn.tanh(product / softcap) * softcap if softcap > 0 else product
    scores = capped if bias is None else capped + bias
    precision = wide if softmax_precision is None else node.element_type(softmax_precision).carrier
    weights = nn.softmax(scores.astype(precision)).astype(wide)
    y = nn.matmul(weights, values)
    if mask is not None or lengths is not None or left_window_size >= 0:
        is_blind = nn.reduce_max(bias, axes=[-1], keepdims=True) == -math.inf
        y, weights = nn.select(is_blind, 0, y), nn.select(is_blind, 0, weights)
    y = (_by_position(y) if query.ndim == 3 else y).astype(element)
    return y, k, v, (product, capped, scores, weights)[qk_matmul_output_mode].astype(element)


def _bias(mask: Any, conditions: list[Any], keys: Size, element: lect.ElementType) -> Any:
    """What is added to the scores. A mask that is too short hides the last keys."""
    hidden, bias = lect.constant(-math.inf, element), None
    if mask is not None:
        if mask.element_type.kind == "b":
            mask = nn.select(mask, 0, hidden)
        bias = mask.astype(element)
        bias = bias if bias.ndim else nn.broadcast_to(bias, shape=[keys])
        if bias.shape[-1] != keys:
            missing = keys - bias.shape[-1]
            lect.require(missing, "the mask is longer than the keys")
            bias = nn.pad(bias, hidden, pads=[*[0] * (2 * bias.ndim - 1), missing])
    for allowed in conditions:
        bias = nn.select(allowed, 0 if bias is None else bias, hidden)
    return bias


@converter("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Any:
    heads = _by_head(x, num_heads)
    width = rotary_embedding_dim or heads.shape[3]
    half = lect.require_equal(width // 2, cos.shape[-1], f"the caches must be {width // 2} wide")
    if positions is not None:
        cos, sin = nn.gather(cos, positions), nn.gather(sin, positions)
    pair_axis = 4 if interleaved else 3
    pairs = heads[..., :width].reshape(*heads.shape[:3], *((half, 2) if interleaved else (2, half)))
    real, imaginary = nn.split(pairs, sizes=[1, 1], axis=pair_axis)
    cos, sin = (t[:, None, :, :, None] if interleaved else t[:, None, :, None] for t in (cos, sin))
    turned = nn.concat(cos * real - sin * imaginary, sin * real + cos * imaginary, axis=pair_axis)
    y = turned.reshape(*heads.shape[:3], width)
    if width != heads.shape[3]:
        y = nn.concat(y, heads[..., width:], axis=3)
    return _by_position(y) if x.ndim == 3 else y
