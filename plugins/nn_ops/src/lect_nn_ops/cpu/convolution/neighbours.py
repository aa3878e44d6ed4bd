"""Convolution and pooling that take in the shuffle or concatenation of channels before them.

Here channels are last already. An input `is_private` if nothing else needs it.
"""

from __future__ import annotations

import math
from typing import Any

from lect import OpDefinition, Operation, Tensor
from lect_nn_ops.ops.channel_shuffle import channel_shuffle
from lect_nn_ops.ops.channels_last import conv_channels_last
from lect_nn_ops.ops.indexing import concat
from lect_nn_ops.ops.views import narrowed
from lect_nn_ops.rewrites.operands import producer


def convolved(
    x: Tensor, is_private: bool, w: Tensor, bias: Tensor | None, **attributes: Any
) -> Any:
    if shuffle := _along_channels(x, channel_shuffle):
        return _of_shuffled(shuffle, w, bias, **attributes)
    joining = _along_channels(x, concat)
    if joining and is_private and attributes["groups"] == 1 and _is_cheaper_apart(joining, w):
        return _of_parts(joining, w, bias, **attributes)
    return conv_channels_last(x, w, bias, **attributes)


def pooled(pool: OpDefinition, x: Tensor, is_private: bool, **attributes: Any) -> Any:
    """Pooling the parts leaves less to join, and a convolution that follows may not need that."""
    joining = _along_channels(x, concat)
    if joining and is_private:
        return concat(*(pool(part, **attributes) for part in joining.operands), axis=-1)
    return pool(x, **attributes)


def _along_channels(x: Tensor, definition: OpDefinition) -> Operation | None:
    op = producer(x.value, definition)
    return op if op and definition.keywords(op)["axis"] in (-1, x.ndim - 1) else None


def _of_shuffled(shuffle: Operation, w: Tensor, bias: Tensor | None, **attributes: Any) -> Any:
    x, groups = Tensor(shuffle.operands[0]), shuffle.attribute("groups")
    if w.shape[:2] != (attributes["groups"], 1):
        return conv_channels_last(x, w, bias, shuffle_groups=groups, **attributes)
    # Each channel has its own filter, so the shuffle can wait for a convolution that mixes them.
    back = int(w.shape[0]) // groups
    weights = [v if v is None else channel_shuffle(v, groups=back, axis=0) for v in (w, bias)]
    return channel_shuffle(conv_channels_last(x, *weights, **attributes), groups=groups, axis=-1)


def _is_cheaper_apart(joining: Operation, w: Tensor) -> bool:
    """Whether to pass on a partial sum for each part costs less than to copy all the parts."""
    widths = [part.type.shape[-1] for part in joining.operands]
    return (
        w.element_type.carrier is w.element_type  # A narrow float would round each partial sum.
        and all(isinstance(width, int) and width > 0 for width in widths)
        and math.prod(w.shape[2:]) == 1
        and int(w.shape[0]) * len(widths) <= sum(widths)
    )


def _of_parts(joining: Operation, w: Tensor, bias: Tensor | None, **attributes: Any) -> Any:
    total, start = None, 0
    for part in joining.operands:
        filters = narrowed(w, 1, start, part.type.shape[-1])
        start += part.type.shape[-1]
        term = conv_channels_last(part, filters, bias if total is None else None, **attributes)
        total = term if total is None else term + total
    return total
