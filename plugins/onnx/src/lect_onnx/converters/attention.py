"""Attention and rotary embeddings."""

from __future__ import annotations

import math
from typing import Any

import lect
import lect_nn_ops as nn
from lect import LectError, Size, Tensor
from lect_onnx.importing.registry import converter


def by_head(x: Tensor, heads: int | None) -> Tensor:
    """[batch, heads, positions, width], from that or from [batch, positions, heads * width]."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads:
        raise LectError(f"{list(x.shape)} must have 4 axes, or 3 and a number of heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def by_position(x: Tensor) -> Tensor:
    batch, heads, positions, width = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, positions, heads * width)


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
) -> Any:
    q, k, v = (
        by_head(query, q_num_heads),
        by_head(key, kv_num_heads),
        by_head(value, kv_num_heads),
    )
    element, (_, heads, queries, width) = q.element_type, q.shape
    if (past_key is None) != (past_value is None) or not (past_key is None or lengths is None):
        raise LectError("takes past keys and past values together, and then no lengths")
    first: Any = 0 if past_key is None else past_key.shape[2]
    if past_key is not None and past_value is not None:
        k, v = nn.concat(past_key, k, axis=2), nn.concat(past_value, v, axis=2)

    wide, keys, bias, conditions = element.carrier, k.shape[2], None, []
    columns = nn.iota(count=keys)
    if lengths is not None:
        lengths = lengths.reshape(lengths.size, 1, 1, 1)
        conditions.append(columns < lengths)
        first = lengths - queries
    if mask is not None and mask.element_type.kind == "b":
        conditions.append(_padded_mask(mask, keys, lect.constant(False)))
    elif mask is not None:
        bias = _padded_mask(mask.astype(wide), keys, lect.constant(-math.inf, wide))
        if mask.ndim and mask.shape[-1] != keys:
            conditions.append(columns < mask.shape[-1])
    rows, ahead = nn.iota(count=queries)[:, None] + first, 0 if is_causal else right_window_size

    def capped(scores: Tensor) -> Tensor:
        return nn.tanh(scores / softcap) * softcap if softcap > 0 else scores

    def masked(scores: Tensor, ahead: int, behind: int) -> Tensor:
        limits = [columns <= rows + ahead] if ahead >= 0 else []
        limits += [columns >= rows - behind] if behind >= 0 else []
        scores = capped(scores) if bias is None else capped(scores) + bias
        for visible in conditions + limits:  # Adding -inf would let a hidden key's NaN through.
            scores = nn.select(visible, scores, -math.inf)
        return scores

    if scale is None and isinstance(width, int):
        scale = max(width, 1) ** -0.5
    elif scale is None:
        q, scale = q.astype(wide) * lect.constant(width, wide) ** -0.5, 1.0
    # The scores are an output too, if a rare one. A group of heads is as many more queries.
    group = heads // k.shape[1]
    q = q.reshape(q.shape[0], group * k.shape[1], queries, width)
    grouped = q.astype(wide).reshape(*k.shape[:2], group * queries, width)
    product = (grouped @ k.astype(wide).mT).reshape(*q.shape[:3], keys) * scale
    scores = masked(product, ahead, left_window_size)
    is_blind = nn.reduce_max(scores, axes=[-1], keepdims=True) == -math.inf
    stages = product, capped(product), scores, nn.select(is_blind, 0, nn.softmax(scores))

    causal = lengths is None and ahead == 0 and first == keys - queries
    limits = (-1, -1) if causal else (ahead, left_window_size)
    is_plain = not (softcap > 0 or conditions or max(limits) >= 0)
    y = nn.attention(
        q,
        k,
        v if v.element_type is element else v.astype(q.element_type),
        bias if is_plain else None,
        scale=scale,
        causal=causal,
        window=left_window_size + 1 if causal and left_window_size >= 0 else None,
        score=None if is_plain else lect.trace_region(lambda s: masked(s, *limits), product),
        zeros_for="hidden",
    )
    y = (by_position(y) if query.ndim == 3 else y).astype(element)
    return y, k, v, stages[qk_matmul_output_mode].astype(element)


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
    heads = by_head(x, num_heads)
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
    return by_position(y) if x.ndim == 3 else y
