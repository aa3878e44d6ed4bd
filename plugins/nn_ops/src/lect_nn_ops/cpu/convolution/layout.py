"""The pass that keeps channels last from one convolution to the next.

A convolution is replaced by its channels-last form and a transpose back. An op that then finds
such a transpose on an operand, and that does not care for the order of axes, moves it to its own
result. So transposes sink until the network ends or something needs them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import lect
from lect import OpDefinition, Operation, Tensor
from lect_nn_ops.cpu.convolution import kernels, neighbours
from lect_nn_ops.ops import (
    activations,
    channels_last,
    convolution,
    elementwise,
    indexing,
    normalization,
    padding,
    pooling,
    reductions,
    resize,
    sums,
    views,
)
from lect_nn_ops.ops.channel_shuffle import channel_shuffle
from lect_nn_ops.ops.channels_last import to_first, to_last
from lect_nn_ops.shapes import normalize_axes


class ChannelsLast(lect.Pass):
    """Moves convolutions, and the ops between them, to a layout with the channels last."""

    phase = "optimize"

    def run(self, program: lect.Program, target: str | None) -> bool:
        changed = False
        pending = list(program.walk())[::-1] if target == "cpu" else []
        while pending:
            op = pending.pop()
            if op.definition and op.definition not in _RULES and _is_worth_opening(op):
                pending += reversed(op.definition.instance(op).inline(op))
                changed = True
            elif op.definition and op.definition in _RULES and _is_wanted(op):
                with lect.Builder.at(op):
                    operands = op.definition.arguments(op, [*map(Tensor, op.operands)])
                    moved = _RULES[op.definition](op, *operands, **op.definition.keywords(op))
                    results = moved if isinstance(moved, tuple) else (moved,)
                    op.replace_with([to_first(result).value for result in results])
                changed = True
        return changed


def _is_wanted(op: Operation) -> bool:
    if op.definition is convolution.conv:
        return kernels.has_known_filters(op)
    if op.definition is convolution.conv_transpose:
        return kernels.splits_into_phases(op)
    rank = len(op.results[0].type.shape) if op.results else 0
    return any(len(x.type.shape) == rank and _is_last(Tensor(x)) for x in op.operands)


def _is_worth_opening(op: Operation) -> bool:
    """Whether a transpose has met an op made of elementwise ones, like a plugin's activation."""
    values = (*op.operands, *op.results)
    if op.regions or not all(isinstance(value.type, lect.ShapedType) for value in values):
        return False
    if op.definition is None or not _is_wanted(op) or op.name in op.ir_context.kernels("cpu"):
        return False
    body = op.definition.instance(op).body
    return body is not None and all(
        inner.has(lect.ConstantLike)
        or inner.has(lect.Terminator)
        or (inner.definition is not None and _RULES.get(inner.definition) is _elementwise)
        for inner in body
    )


def _is_last(x: Tensor) -> bool:
    op = x.value.op
    if op is None or op.definition is not views.transpose or x.ndim < 3:
        return False
    return normalize_axes(op.attribute("axes"), x.ndim) == (0, x.ndim - 1, *range(1, x.ndim - 1))


def _last(x: Tensor) -> Tensor:
    op = x.value.op
    return Tensor(op.operands[0]) if op is not None and _is_last(x) else to_last(x)


def _axis(axis: int, x: Tensor) -> int:
    """Where an axis of x goes."""
    return [0, x.ndim - 1, *range(1, x.ndim - 1)][axis]


def _by_axis(values: Sequence[Any]) -> list[Any]:
    return [values[0], *values[2:], values[1]]


def _conv(op: Operation, x: Tensor, w: Tensor, bias: Tensor | None, **attributes: Any) -> Any:
    if not _is_last(x) and kernels.prefers_nchw(w, attributes["groups"]):
        return channels_last.conv_channels_last(x, w, bias, input_layout="NCHW", **attributes)
    return neighbours.convolved(_last(x), _is_private(x, op), w, bias, **attributes)


def _pool(pool: OpDefinition, op: Operation, x: Tensor, **attributes: Any) -> Any:
    return neighbours.pooled(pool, _last(x), _is_private(x, op), **attributes)


def _is_private(x: Tensor, op: Operation) -> bool:
    return x.value.other_user([op]) is None


def _elementwise(op: Operation, *operands: Tensor | None, **attributes: Any) -> Any:
    rank = len(op.result.type.shape)

    def moved(x: Tensor | None) -> Tensor | None:
        if x is None or x.size == 1:
            return x
        return _last(x if x.ndim == rank else x.reshape(*[1] * (rank - x.ndim), *x.shape))

    assert op.definition is not None
    return op.definition(*map(moved, operands), **attributes)


def _along_axis(op: Operation, *operands: Tensor, axis: int, **attributes: Any) -> Any:
    assert op.definition is not None
    return op.definition(*map(_last, operands), axis=_axis(axis, operands[0]), **attributes)


def _reduction(op: Operation, x: Tensor, *, axes: Sequence[int] | None, keepdims: bool) -> Any:
    """Only one that keeps its axes comes here, as the result must have the operand's rank."""
    assert op.definition is not None
    moved = [_axis(axis, x) for axis in normalize_axes(axes, x.ndim)]
    return op.definition(_last(x), axes=moved, keepdims=keepdims)


def _pad(op: Operation, x: Tensor, value: Tensor | None, *, pads: Sequence[Any], mode: Any) -> Any:
    moved = [*_by_axis(pads[: x.ndim]), *_by_axis(pads[x.ndim :])]
    return padding.pad(_last(x), value, pads=moved, mode=mode)


def _slice(op: Operation, x: Tensor, **attributes: Sequence[Any]) -> Any:
    return views.slice_(_last(x), **{name: _by_axis(v) for name, v in attributes.items()})


def _resize(op: Operation, x: Tensor, *others: Tensor | None, axes: Any, **attributes: Any) -> Any:
    resized = range(-len(attributes["shape"]), 0) if axes is None else axes
    return resize.resize(_last(x), *others, axes=[_axis(a, x) for a in resized], **attributes)


def _batch_norm(op: Operation, x: Tensor, *vectors: Tensor, eps: float, layout: Any) -> Any:
    if layout == "NCHW":
        return normalization.batch_norm(_last(x), *vectors, eps=eps, layout="NHWC")
    return to_last(normalization.batch_norm(x, *vectors, eps=eps, layout=layout))


def _group_norm(
    op: Operation, x: Tensor, *affine: Tensor | None, eps: float, groups: int | None = None
) -> Any:
    """Without `groups`, that of an instance norm: each channel is one."""
    x = _last(x)
    by_group = [x.shape[-1], 1] if groups is None else [groups, x.shape[-1] // groups]
    grouped = x.reshape(x.shape[0], math.prod(x.shape[1:-1]), *by_group)
    scale, bias = (None if vector is None else vector.reshape(by_group) for vector in affine)
    return normalization.layer_norm(grouped, scale, bias, axes=(1, 3), eps=eps).reshape(x.shape)


def _conv_transpose(op: Operation, x: Tensor, *others: Tensor | None, **attributes: Any) -> Any:
    return channels_last.conv_transpose_channels_last(_last(x), *others, **attributes)


_RULES: dict[OpDefinition, Callable[..., Any]] = {
    **{
        definition: _elementwise
        for module in (activations, elementwise)
        for definition in vars(module).values()
        if isinstance(definition, OpDefinition)
    },
    sums.add_n: _elementwise,
    convolution.conv: _conv,
    convolution.conv_transpose: _conv_transpose,
    pooling.max_pool: functools.partial(_pool, channels_last.max_pool_channels_last),
    pooling.avg_pool: functools.partial(_pool, channels_last.avg_pool_channels_last),
    **dict.fromkeys([indexing.concat, views.split, channel_shuffle], _along_axis),
    **dict.fromkeys(
        [reductions.reduce_sum, reductions.reduce_mean, reductions.reduce_max], _reduction
    ),
    padding.pad: _pad,
    views.slice_: _slice,
    resize.resize: _resize,
    normalization.batch_norm: _batch_norm,
    normalization.instance_norm: _group_norm,
    normalization.group_norm: _group_norm,
}
