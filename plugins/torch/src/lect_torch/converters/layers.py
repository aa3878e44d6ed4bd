"""Matmuls, attention, convolution, pooling and normalisation."""

from __future__ import annotations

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
    shape, (_, groups, keys, depth) = query.shape, key.shape
    query, mask = _to_opmath(result, query, attn_mask)
    if attn_mask is not None and (visible := _boolean_mask(attn_mask)) is not None:
        mask = visible
    if scale is None and isinstance(depth, int):
        scale = 1 / math.sqrt(max(depth, 1))
    elif scale is None:
        query, scale = query / nn.sqrt(as_dtype(depth, query.dtype)), 1.0
    # torch aligns the first query with the first key, and not the last with the last.
    is_shifted = is_causal and shape[2] != keys
    attended = nn.attention(
        query.reshape(shape[0], shape[1] // groups * groups, *shape[2:]),
        key,
        value,
        mask,
        scale=scale,
        causal=is_causal and not is_shifted,
        score=(lambda s, b, h, i, j: np.where(j <= i, s, -math.inf)) if is_shifted else None,
        zeros_for=None if mask is None else "hidden",
    )
    return attended.reshape(*shape[:3], value.shape[3]), None


def _boolean_mask(mask: Tensor) -> Tensor | None:
    """The bools that torch has turned into an additive mask, as `where(bools, 0, -inf)`."""
    op = mask.value.op
    if op is None or op.definition is not nn.select:
        return None
    condition, *sides = op.operands
    numbers = [side.constant if Tensor(side).shape == () else None for side in sides]
    return Tensor(condition) if numbers == [0, -math.inf] else None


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
