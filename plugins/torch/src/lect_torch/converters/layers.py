"""Matmuls, attention, convolution, pooling and normalisation."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import LectError, Size, Tensor
from lect_torch.converters.elementwise import scaled
from lect_torch.converters.registry import ResultType, as_dtype, aten, converts


@converts(aten.mm.default, aten.bmm.default)
def matmul(result: ResultType, a: Tensor, b: Tensor) -> Tensor:
    return nn.matmul(a, b)


@converts(aten.addmm.default, aten.baddbmm.default)
def addmm(
    result: ResultType, bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Any:
    # torch rounds once, after the bias: a half product alone may overflow, or cancel against it.
    product = scaled(nn.matmul(*_to_opmath(result, a, b)), alpha, result.opmath)
    return product if beta == 0 else product + scaled(bias, beta, result.opmath)


@converts(aten._scaled_dot_product_flash_attention_for_cpu.default)
def attention(
    result: ResultType,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    if dropout:
        raise LectError("it has dropout")
    _, heads, queries, depth = query.shape
    query, key, value, bias = _to_opmath(result, query, key, value, attn_mask)
    visible = None if attn_mask is None else _boolean_mask(attn_mask)
    bias = bias if visible is None else None
    if is_causal:
        causal = nn.iota(count=key.shape[2]) <= nn.iota(count=queries)[:, None]
        visible = causal if visible is None else visible & causal
    if scale is None and isinstance(depth, int):
        scale = 1 / math.sqrt(max(depth, 1))
    elif scale is None:
        query, scale = query / nn.sqrt(as_dtype(depth, query.dtype)), 1.0
    key, value = (_repeat_heads(heads, x) for x in (key, value))
    attended = nn.attention(query, key, value, bias, visible, scale=scale)
    if attn_mask is not None:  # Where a query may see no key, torch gives zeros and not NaN.
        unmasked = [
            x for x in (visible, None if bias is None else bias != -math.inf) if x is not None
        ]
        sees_any = nn.reduce_max(
            functools.reduce(nn.bitwise_and, unmasked), axes=[-1], keepdims=True
        )
        attended = nn.select(sees_any, attended, 0)
    return attended, None


def _boolean_mask(mask: Tensor) -> Tensor | None:
    """The bools that torch has turned into an additive mask, as `where(bools, 0, -inf)`."""
    op = mask.value.op
    if op is None or op.definition is not nn.select:
        return None
    condition, *sides = op.operands
    numbers = [side.constant if Tensor(side).shape == () else None for side in sides]
    return Tensor(condition) if numbers == [0, -math.inf] else None


def _repeat_heads(heads: Size, x: Any) -> Any:
    """Keys or values for each head, of which grouped-query attention stores fewer."""
    return x if x.shape[1] in (1, heads) else np.repeat(x, heads // x.shape[1], axis=1)


def _per_axis(values: Sequence[Any], rank: int) -> list[Any]:
    """ATen lets one number stand for all the spatial axes."""
    return list(values) * (rank if len(values) == 1 else 1)


@converts(aten.convolution.default)
def convolution(
    result: ResultType,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    strides: Sequence[int],
    padding: Sequence[Size],
    dilations: Sequence[int],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: int,
) -> Any:
    rank = w.ndim - 2
    window: dict[str, Any] = {
        "strides": _per_axis(strides, rank),
        "pads": _per_axis(padding, rank) * 2,
        "dilations": _per_axis(dilations, rank),
        "groups": groups,
    }
    if transposed:
        return nn.conv_transpose(
            x, w, bias, output_padding=_per_axis(output_padding, rank), **window
        )
    return nn.conv(x, w, bias, **window)


def _declare_pools(rank: int, maximum: Any, average: Any, adaptive: Any) -> None:
    def pooled(op: Any, x: Tensor, kernel: Any, strides: Any, padding: Any, **rest: Any) -> Any:
        has_batch = x.ndim > rank + 1
        y = op(
            x if has_batch else x[None],
            kernel=_per_axis(kernel, rank),
            strides=_per_axis(strides or kernel, rank),
            pads=_per_axis(padding, rank) * 2,
            **rest,
        )
        return y if has_batch else y[0]

    @converts(maximum)
    def max_pool(
        result: ResultType,
        x: Tensor,
        kernel: Sequence[int],
        strides: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        dilations: Sequence[int] = (1,),
        ceil_mode: bool = False,
    ) -> Any:
        rest = {"dilations": _per_axis(dilations, rank), "ceil_mode": ceil_mode}
        return pooled(nn.max_pool, x, kernel, strides, padding, **rest), None

    @converts(average)
    def avg_pool(
        result: ResultType,
        x: Tensor,
        kernel: Sequence[int],
        strides: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor: int | None = None,
    ) -> Any:
        if divisor is not None:
            raise LectError("it has a divisor_override")
        rest = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
        return pooled(nn.avg_pool, x, kernel, strides, padding, **rest)

    @converts(adaptive)
    def adaptive_avg_pool(result: ResultType, x: Tensor, shape: Sequence[Size]) -> Any:
        pairs = list(zip(x.shape[-rank:], result.shape[-rank:], strict=True))
        if any(new == 0 for _, new in pairs):
            raise LectError("it has no windows")
        if any(old % new != 0 for old, new in pairs):
            raise LectError("its windows differ in size")
        return avg_pool(result, x, [old // new for old, new in pairs])  # type: ignore[misc]


_declare_pools(
    2,
    aten.max_pool2d_with_indices.default,
    aten.avg_pool2d.default,
    aten._adaptive_avg_pool2d.default,
)
_declare_pools(
    3,
    aten.max_pool3d_with_indices.default,
    aten.avg_pool3d.default,
    aten._adaptive_avg_pool3d.default,
)


def _to_opmath(result: ResultType, *operands: Tensor | None) -> list[Any]:
    """A narrow input may come with parameters in f32."""
    return [None if x is None else x.astype(result.opmath) for x in operands]


@converts(aten.native_layer_norm.default)
def layer_norm(
    result: ResultType, x: Tensor, shape: Sequence[Size], scale: Any, bias: Any, eps: float
) -> Any:
    axes = range(-len(shape), 0)
    return nn.layer_norm(*_to_opmath(result, x, scale, bias), axes=axes, eps=eps), None, None


@converts(aten.native_group_norm.default)
def group_norm(result: ResultType, x: Tensor, scale: Any, bias: Any, *sizes_and_eps: Any) -> Any:
    *_, groups, eps = sizes_and_eps
    return nn.group_norm(*_to_opmath(result, x, scale, bias), groups=groups, eps=eps), None, None


@converts(aten._native_batch_norm_legit_no_training.default)
def batch_norm(
    result: ResultType,
    x: Tensor,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    momentum: float,
    eps: float,
) -> Any:
    scale = np.ones_like(mean) if scale is None else scale
    bias = np.zeros_like(mean) if bias is None else bias
    return nn.batch_norm(*_to_opmath(result, x, scale, bias, mean, variance), eps=eps), None, None


@converts(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_running_stats(
    result: ResultType,
    x: Tensor,
    scale: Any,
    bias: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    """What `instance_norm` becomes, with the batch folded into the channels."""
    x, *affine = _to_opmath(result, x, scale, bias)
    affine = [None if v is None else v.reshape(v.size, *[1] * (x.ndim - 2)) for v in affine]
    return nn.layer_norm(x, *affine, axes=[0, *range(2, x.ndim)], eps=eps), None, None
