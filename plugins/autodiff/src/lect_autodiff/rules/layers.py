"""The rules of products, convolutions, normalisations and transforms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import Tensor
from lect_autodiff.rules.table import rule
from lect_autodiff.tape import zeros_like


@rule(nn.matmul)
def _matmul(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if b.ndim > 2:
        return g @ b.mT, a.mT @ g
    rows = math.prod(a.shape[:-1])  # One product sums over the batch too.
    return g @ b.T, a.reshape(rows, a.shape[-1]).T @ g.reshape(rows, g.shape[-1])


def _by_channel(g: Tensor) -> Tensor:
    return nn.reduce_sum(g, axes=[0, *range(2, g.ndim)])


def _conv_cotangents(g: Tensor, x: Tensor, w: Tensor, groups: int, **window: Any) -> Any:
    if x.ndim == 4:
        return nn.conv2d_grad(g, x, w, groups=groups, **window)
    for name in "strides", "dilations":
        window[name] = [1, *(window[name] or [1])]
    before, after = window["pads"] or (0, 0)
    window["pads"] = [0, before, 0, after]
    planes = (each[:, :, None] for each in (g, x, w))
    return [each[:, :, 0] for each in nn.conv2d_grad(*planes, groups=groups, **window)]


@rule(nn.conv)
def _conv(g: Tensor, y: Tensor, x: Tensor, w: Tensor, bias: Any, **attributes: Any) -> Any:
    if x.ndim > 4:
        return NotImplemented
    return *_conv_cotangents(g, x, w, **attributes), _by_channel(g)


@rule(nn.conv_transpose)
def _conv_transpose(
    g: Tensor, y: Tensor, x: Tensor, w: Tensor, bias: Any, output_padding: Any, **attributes: Any
) -> Any:
    """It is the adjoint of a convolution with the same filters."""
    pads, strides = attributes["pads"] or (), attributes["strides"] or [1] * (x.ndim - 2)
    room = [
        stride - 1 - extra for stride, extra in zip(strides, output_padding or (), strict=False)
    ]
    if x.ndim > 4 or not all(map(lect.sizes.nonnegative, [*pads, *room, *(output_padding or ())])):
        return NotImplemented
    return nn.conv(g, w, **attributes), _conv_cotangents(x, g, w, **attributes)[1], _by_channel(g)


@rule(nn.max_pool)
def _max_pool(g: Tensor, y: Tensor, x: Tensor, **window: Any) -> Tensor:
    """All of it goes to the first of a window's largest."""

    def planes(each: Tensor) -> Tensor:
        return each.reshape(*each.shape[:2], math.prod(each.shape[2:]))

    places = planes(nn.max_pool_indices(x, **window))
    total = nn.scatter_elements(planes(zeros_like(x)), places, planes(g), axis=2, reduction="add")
    return total.reshape(x.shape)


@rule(nn.softmax)
def _softmax(g: Tensor, y: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    return y * (g - nn.reduce_sum(g * y, axes=axes, keepdims=True))


@rule(nn.log_softmax)
def _log_softmax(g: Tensor, y: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    return g - nn.exp_or_zero(y) * nn.reduce_sum(g, axes=axes, keepdims=True)


@rule(nn.batch_norm_train)
def _batch_norm(
    g: Sequence[Tensor],
    y: Sequence[Tensor],
    x: Tensor,
    scale: Tensor,
    *_: Tensor,
    momentum: float,
    **attributes: Any,
) -> Any:
    if not all(map(_is_zeros, g[1:])):
        return NotImplemented
    return *nn.batch_norm_grad(g[0], x, scale, y[1], y[2], **attributes), None, None


def _is_zeros(x: Tensor) -> bool:
    op = x.value.op
    known = op.operands[0].constant if op and op.definition is nn.broadcast_to else None
    return known is not None and not known.any()


@rule(nn.det)
def _det(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """The cofactor of `x[i, j]` is the determinant with the unit vector j in place of row i."""
    k = nn.iota(count=x.shape[-1])
    units = (k[:, None, None] == k).astype(x.element_type)
    replaced = nn.select(k[:, None, None, None] == k[:, None], units, x[..., None, None, :, :])
    cofactors: Tensor = nn.det(replaced)
    return g[..., None, None] * cofactors


@rule(nn.dft)
def _dft(
    g: Tensor, y: Tensor, x: Tensor, length: Any, axis: int, inverse: bool, onesided: bool
) -> Tensor:
    """The adjoint is the opposite transform, with the other scale."""
    axis, count = axis % x.ndim, lect.constant(length, x.element_type)
    back = nn.dft(g, length=length, axis=axis, inverse=not inverse, onesided=onesided and inverse)
    back = back / count if inverse else back * count
    if inverse and onesided:  # Each bin but the real ones stands for its mirror image too.
        bins = nn.iota(count=back.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
        back = nn.select(
            (bins == 0) | (2 * bins == lect.constant(length, np.int64)), back, 2 * back
        )
    more = [wanted - own for wanted, own in zip(x.shape, back.shape, strict=True)]
    return nn.pad(back, pads=[*[0] * x.ndim, *more])
