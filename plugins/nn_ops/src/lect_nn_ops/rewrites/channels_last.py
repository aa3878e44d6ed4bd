"""How ops run with their channels last, which the pass `channels-last` asks of each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import lect
from lect import Tensor
from lect_kernel import experimental as kx
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops import indexing, normalization, padding, reductions, resize, views
from lect_nn_ops.ops.channel_shuffle import channel_shuffle
from lect_nn_ops.ops.channels_last import to_last
from lect_nn_ops.shapes import normalize_axes


class HasChannelsLast(lect.Interface):
    """Has a form with the channels last, so a network need not be transposed around it.

    An op that is `lect.Elementwise` needs none.
    """

    def build(self, *operands: Any, **attributes: Any) -> Any:
        """The results with their channels last, from the op's own arguments."""
        raise NotImplementedError

    @staticmethod
    def last(x: Tensor) -> Tensor:
        """An operand with its channels last. That costs nothing if it was transposed from there."""
        return Tensor(x.value.op.operands[0]) if x.value.op and was_last(x) else to_last(x)

    @staticmethod
    def axis(axis: int, x: Tensor) -> int:
        """Where an axis of an operand goes."""
        return [0, x.ndim - 1, *range(1, x.ndim - 1)][axis]


def was_last(x: Tensor) -> bool:
    """Whether x is the transpose of a tensor that has its channels last."""
    op = x.value.op
    if op is None or op.definition is not views.transpose or x.ndim < 3:
        return False
    return normalize_axes(op.attribute("axes"), x.ndim) == (0, x.ndim - 1, *range(1, x.ndim - 1))


def _by_axis(values: Sequence[Any]) -> list[Any]:
    return [values[0], *values[2:], values[1]]


class OfElementwise(HasChannelsLast):
    def build(self, *operands: Tensor | None, **attributes: Any) -> Any:
        rank = len(self.subject.result.type.shape)

        def moved(x: Tensor | None) -> Tensor | None:
            if x is None or x.size == 1:
                return x
            return self.last(x if x.ndim == rank else x.reshape(*[1] * (rank - x.ndim), *x.shape))

        return self.subject.definition(*map(moved, operands), **attributes)


@NnDialect.attach(indexing.concat)
@NnDialect.attach(views.split)
@NnDialect.attach(channel_shuffle)
class _AlongAxis(HasChannelsLast):
    def build(self, *operands: Tensor, **attributes: Any) -> Any:
        attributes["axis"] = self.axis(attributes["axis"], operands[0])
        return self.subject.definition(*map(self.last, operands), **attributes)


@NnDialect.attach(reductions.reduce_sum)
@NnDialect.attach(reductions.reduce_mean)
@NnDialect.attach(reductions.reduce_max)
class _Reduction(HasChannelsLast):
    """The pass asks only one that keeps its axes, as the result must have the operand's rank."""

    def build(self, x: Tensor, *, axes: Sequence[int] | None, keepdims: bool) -> Any:
        moved = [self.axis(axis, x) for axis in normalize_axes(axes, x.ndim)]
        return self.subject.definition(self.last(x), axes=moved, keepdims=keepdims)


@NnDialect.attach(padding.pad)
class _Pad(HasChannelsLast):
    def build(self, x: Tensor, value: Tensor | None, *, pads: Sequence[Any], mode: Any) -> Tensor:
        moved = [*_by_axis(pads[: x.ndim]), *_by_axis(pads[x.ndim :])]
        return padding.pad(self.last(x), value, pads=moved, mode=mode)


@NnDialect.attach(views.slice_)
class _Slice(HasChannelsLast):
    def build(self, x: Tensor, **attributes: Sequence[Any]) -> Any:
        return views.slice_(self.last(x), **{name: _by_axis(v) for name, v in attributes.items()})


@NnDialect.attach(resize.resize)
class _Resize(HasChannelsLast):
    def build(self, x: Tensor, *others: Tensor | None, axes: Any, **attributes: Any) -> Any:
        resized = range(-len(attributes["shape"]), 0) if axes is None else axes
        moved = [self.axis(axis, x) for axis in resized]
        return resize.resize(self.last(x), *others, axes=moved, **attributes)


@NnDialect.attach(normalization.batch_norm)
class _BatchNorm(HasChannelsLast):
    def build(self, x: Tensor, *vectors: Tensor, eps: float, layout: Any) -> Tensor:
        if layout == "NCHW":
            return normalization.batch_norm(self.last(x), *vectors, eps=eps, layout="NHWC")
        return to_last(normalization.batch_norm(x, *vectors, eps=eps, layout=layout))


@NnDialect.attach(normalization.instance_norm)
@NnDialect.attach(normalization.group_norm)
class _GroupNorm(HasChannelsLast):
    """Without `groups`, that of an instance norm: each channel is one."""

    def build(
        self, x: Tensor, *affine: Tensor | None, eps: float, groups: int | None = None
    ) -> Tensor:
        image = self.last(x).astype(x.element_type.carrier)
        batch, *space, channels = image.shape
        by_group = [channels, 1] if groups is None else [groups, channels // groups]
        # Each channel of each row is summed while the row is in the cache. The spread of a group is
        # then that within those, plus that of their means.
        rows = image.reshape(batch, math.prod(space[:-1]), space[-1], channels)
        means = reductions.reduce_mean(rows, axes=[2], keepdims=True)
        spreads = reductions.reduce_mean((rows - means) ** 2, axes=[2], keepdims=True)
        means, spreads = (each.reshape(*rows.shape[:2], *by_group) for each in (means, spreads))
        mean = reductions.reduce_mean(means, axes=[1, 3], keepdims=True)
        variance = reductions.reduce_mean(spreads + (means - mean) ** 2, axes=[1, 3], keepdims=True)

        def by_channel(values: Tensor) -> Tensor:
            spread = views.broadcast_to(values, shape=[batch, 1, *by_group])
            return kx.materialize(spread.reshape(batch, *[1] * len(space), channels))

        scale, bias = (v if v is None else v.astype(image.element_type) for v in affine)
        y = (image - by_channel(mean)) * by_channel(normalization.rsqrt_with_eps(variance, eps))
        y = y if scale is None else y * scale
        return (y if bias is None else y + bias).astype(x.element_type)
