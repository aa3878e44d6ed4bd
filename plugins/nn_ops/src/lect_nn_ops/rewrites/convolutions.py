"""Rewrites for the layers of convolutional networks, as exporters spell them."""

from __future__ import annotations

from typing import Any

import numpy as np

from lect import Operation, Tensor, Value, sizes
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.convolution import conv
from lect_nn_ops.ops.normalization import batch_norm, group_norm, instance_norm
from lect_nn_ops.ops.padding import pad
from lect_nn_ops.ops.views import broadcast_to, reshape
from lect_nn_ops.rewrites.operands import number_of, private_producer, producer, rebuilt

_LARGEST_FACTOR = 1e10  # Sums that are scaled by more, or by less than its inverse, may not fit.


@NnDialect.rewrite(batch_norm, phase="optimize")
def fold_batch_norm(op: Operation) -> Tensor | None:
    """Narrow floats are left alone: they would lose too much by rounding once more."""
    convolution, element = private_producer(op.operands[0], conv), op.result.type.element_type
    attributes = batch_norm.keywords(op)
    if convolution is None or attributes["layout"] != "NCHW" or element.carrier is not element:
        return None
    x, w, *given_bias = convolution.operands
    vectors = [value.constant for value in (*op.operands[1:], *given_bias)]
    if w.constant is None or any(vector is None for vector in vectors):
        return None
    scale, shift, mean, variance, *bias = (np.asarray(v, np.float64) for v in vectors)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + attributes["eps"])
        offset = ((sum(bias) - mean) * factor + shift).astype(element.dtype)
    is_ordinary = (abs(factor) < _LARGEST_FACTOR) & (abs(factor) * _LARGEST_FACTOR > 1)
    if not np.all(is_ordinary & np.isfinite(offset)):
        return None
    largest = float(max(w.constant.max(initial=0), -w.constant.min(initial=0)))
    if not largest * float(abs(factor).max(initial=0)) < float(np.finfo(element.dtype).max) / 2:
        return None
    by_filter = factor.astype(element.dtype).reshape(-1, *[1] * (len(w.type.shape) - 1))
    return rebuilt(convolution, [x, Tensor(w) * by_filter, offset])


@NnDialect.rewrite(conv, phase="optimize")
def absorb_padding(op: Operation) -> Tensor | None:
    """Zeros around the image, as converted TensorFlow models have, are the convolution's own."""
    padding, attributes = private_producer(op.operands[0], pad), conv.keywords(op)
    if padding is None or pad.keywords(padding)["mode"] != "constant":
        return None
    x, *value = padding.operands
    rank, given = len(x.type.shape), padding.attribute("pads")
    is_zero = not value or (value[0].constant is not None and not any(value[0].constant.tobytes()))
    if (
        not is_zero
        or {*given[:2], *given[rank:][:2]} != {0}
        or not all(map(sizes.nonnegative, given))
    ):
        return None
    added = *given[2:rank], *given[rank + 2 :]
    attributes["pads"] = [
        a + b for a, b in zip(added, attributes["pads"] or [0] * len(added), strict=True)
    ]
    result: Tensor = conv(x, *op.operands[1:], **attributes)
    return result


@NnDialect.rewrite(reshape, phase="optimize", benefit=5)
def find_group_norm(op: Operation) -> Any:
    """torch exports one as an instance norm of `[batch, groups, -1]`."""
    norm = private_producer(op.operands[0], instance_norm)
    grouping = producer(norm.operands[0], reshape) if norm else None
    if norm is None or grouping is None or grouping.operands[0].type is not op.result.type:
        return None
    x, (batch, groups, *_) = Tensor(grouping.operands[0]), grouping.result.type.shape
    channels = x.shape[1] if x.ndim > 2 and x.shape[0] == batch else None
    if (
        not (isinstance(groups, int) and isinstance(channels, int))
        or channels % max(groups, 1)
        or not groups
    ):
        return None

    def by_channel(vector: Value[Any] | None, neutral: int) -> Any:
        if vector is None or number_of(vector) == neutral:
            return None
        return broadcast_to(Tensor(vector)[:, None], shape=[groups, channels // groups]).reshape(
            channels
        )

    _, scale, bias = instance_norm.arguments(norm, norm.operands)
    eps = instance_norm.keywords(norm)["eps"]
    return group_norm(x, by_channel(scale, 1), by_channel(bias, 0), groups=groups, eps=eps)
