"""Finds the integer ops in a statically quantised model, whose float ops stand between pairs of
`dequantize` and `quantize`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import lect
import lect_nn_ops as nn
from lect import Operation, Tensor, Value
from lect_integer.dialect import IntegerDialect
from lect_integer.ops.products import matmul
from lect_integer.ops.quantization import dequantize, quantize

_MOVING = nn.reshape, nn.transpose, nn.slice_, nn.max_pool


class _Quantized(NamedTuple):
    """The operands of a `dequantize`, whose scale and zero point are scalars or vectors."""

    levels: Tensor
    scale: Tensor
    zero_point: Tensor | None

    @classmethod
    def of(cls, value: Value[Any], axis: int | None = None) -> _Quantized | None:
        """If it is made of bytes, with one scale or with one for each index of `axis`."""
        op = value.op
        if op and op.definition is nn.transpose:
            order = op.attribute("axes")
            found = cls.of(op.operands[0], None if axis is None else order[axis] % len(order))
            return found and found._replace(levels=found.levels.transpose(order))
        if op is None or op.definition is not dequantize or value.type.element_type.dtype != "f4":
            return None
        levels, scale, zero = dequantize.arguments(op, [*map(Tensor, op.operands)])
        attributes, given = dequantize.keywords(op), [x for x in (scale, zero) if x is not None]
        is_single = all(x.size == 1 for x in given)
        is_along = axis is not None and attributes["axis"] == axis % levels.ndim
        if levels.element_type.bits != 8 or attributes["group"] or not (is_single or is_along):
            return None
        if is_single:
            scale, zero = scale.reshape(()), None if zero is None else zero.reshape(())
        return cls(levels, scale, zero)


@IntegerDialect.rewrite(nn.conv, phase="optimize", target="simd", benefit=30)
def find_integer_convolution(op: Operation) -> Any:
    x, w = _Quantized.of(op.operands[0]), _Quantized.of(op.operands[1], axis=0)
    if x is None or w is None or not _fits_int32(op.operands[1].type.shape[1:]):
        return None
    sums = nn.conv_integer(x.levels, w.levels, x.zero_point, w.zero_point, **nn.conv.keywords(op))

    def by_channel(vector: Tensor) -> Tensor:
        return vector.reshape(vector.size, *[1] * (sums.ndim - 2))

    y = sums.astype(np.float32) * by_channel(x.scale * w.scale)
    return y + by_channel(Tensor(op.operands[2])) if len(op.operands) > 2 else y


@IntegerDialect.rewrite(nn.matmul, phase="optimize", target="simd", benefit=30)
def find_integer_matmul(op: Operation) -> Any:
    a, b = _Quantized.of(op.operands[0]), _Quantized.of(op.operands[1], axis=-1)
    if a is None or b is None or not _fits_int32(op.operands[0].type.shape[-1:]):
        return None
    sums = matmul(a.levels, b.levels, a.zero_point, b.zero_point)
    return sums.astype(np.float32) * (a.scale * b.scale)


def _fits_int32(summed: Any) -> bool:
    """Whether so many products of bytes do. A free size is required to be that small."""
    room = 2**31 // 255**2 - lect.sizes.product(summed)
    if isinstance(room, int):
        return room >= 0
    lect.require(room, "a sum of so many products of bytes could overflow")
    return True


@IntegerDialect.rewrite(quantize, phase="optimize", target="simd", benefit=30)
def keep_levels(op: Operation) -> Any:
    """What only moves or picks values can do so with their levels, if the scale stays the same."""
    moves, value = [], op.operands[0]
    while value.op and value.op.definition in _MOVING:
        moves.append(value.op)
        value = value.op.operands[0]
    source = value.op
    if (
        source is None
        or source.definition is not dequantize
        or source.attribute("axis") is not None
    ):
        return None
    ours, theirs = ([x.constant for x in each.operands[1:]] for each in (op, source))
    numbers = [[x.item() for x in each if x is not None and x.size == 1] for each in (ours, theirs)]
    levels = Tensor(source.operands[0])
    is_same = len(numbers[0]) == len(ours) == len(theirs) and numbers[0] == numbers[1]
    is_exact = levels.element_type.bits <= 8 and value.type.element_type.bits >= 32
    if not (is_same and is_exact and 1e-30 < numbers[0][0] < 1e30):
        return None
    for move in reversed(moves):
        assert move.definition is not None
        levels = move.definition(levels, **move.definition.keywords(move))
    return levels if levels.type is op.result.type else None


@IntegerDialect.attach(quantize)
@IntegerDialect.attach(dequantize)
class _ByElement(nn.HasChannelsLast):
    def build(self, x: Tensor, *parameters: Any, axis: int | None, **attributes: Any) -> Any:
        def moved(y: Tensor | None) -> Tensor | None:
            if y is None or y.size == 1 or (axis is not None and attributes["group"] is None):
                return y
            return self.last(y.reshape(*[1] * (x.ndim - y.ndim), *y.shape))

        new_axis = None if axis is None else self.axis(axis, x)
        return self.subject.definition(
            self.last(x), *map(moved, parameters), axis=new_axis, **attributes
        )
