"""Attention and rotary embeddings, as the matrix products and softmax that rewrites can fuse."""

from __future__ import annotations

import functools
import math
from typing import Any

import lect
import lect_nn_ops as nn
from lect import LectError, Size, Tensor
from lect_onnx.importing.registry import NodeInfo, converter


def _by_head(x: Tensor, heads: int | None) -> Tensor:
    """[batch, heads, positions, width], from that or from [batch, positions, heads * width]."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads:
        raise LectError(f"{list(x.shape)} must have 4 axes, or 3 and a number of heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def _by_position(x: Tensor) -> Tensor:
    batch, heads, positions, width = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, positions, heads * width)


def _repeat_heads(x: Tensor, heads: Size) -> Tensor:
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
    wide, bias = element.carrier, None
    if mask is not None and mask.element_type.kind == "b":
        conditions.append(_padded_mask(mask, k.shape[2], lect.constant(False)))
    elif mask is not None:
        bias = _padded_mask(mask.astype(wide), k.shape[2], lect.constant(-math.inf, wide))
        if mask.ndim and mask.shape[-1] != k.shape[2]:
            conditions.append(columns < mask.shape[-1])

    if scale is None and isinstance(width, int):
        scale = max(width, 1) ** -0.5
    factor = lect.constant(width, wide) ** -0.5 if scale is None else scale
    keys, values = (_repeat_heads(x.astype(wide), heads) for x in (k, v))
    product = nn.matmul(q.astype(wide), keys.mT) * factor
    capped = nn.tanh(product / softcap) * softcap if softcap > 0 else product
    scores = capped if bias is None else capped + bias
    if conditions:  # Adding -inf would let a NaN or an infinity in a hidden key through.
        scores = nn.select(functools.reduce(nn.bitwise_and, conditions), scores, -math.inf)
    precision = wide if softmax_precision is None else node.element_type(softmax_precision).carrier
    weights = nn.softmax(scores.astype(precision)).astype(wide)
    y = nn.matmul(weights, values)
    if mask is not None or lengths is not None or left_window_size >= 0:
        unmasked = conditions if bias is None else [*conditions, bias != -math.inf]
        sees_any = nn.reduce_max(
            functools.reduce(nn.bitwise_and, unmasked), axes=[-1], keepdims=True
        )
        y, weights = nn.select(sees_any, y, 0), nn.select(sees_any, weights, 0)
    y = (_by_position(y) if query.ndim == 3 else y).astype(element)
    return y, k, v, (product, capped, scores, weights)[qk_matmul_output_mode].astype(element)


def _padded_mask(mask: Any, keys: Size, hidden: Tensor) -> Any:
    """A mask that is too short hides the last keys."""
    mask = mask if mask.ndim else nn.broadcast_to(mask, shape=[keys])
    if mask.shape[-1] == keys:
        return mask
    missing = keys - mask.shape[-1]
    lect.require(missing, "the mask is longer than the keys")
    return nn.pad(mask, hidden, pads=[*[0] * (2 * mask.ndim - 1), missing])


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
) -> Tensor:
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
