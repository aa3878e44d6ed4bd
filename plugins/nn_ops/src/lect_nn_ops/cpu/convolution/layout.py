"""The pass that keeps channels last from one convolution to the next.

A convolution is replaced by its channels-last form and a transpose back. An op that then finds
such a transpose on an operand, and that has a channels-last form, moves the transpose to its own
result. So transposes sink until the network ends or something needs them.
"""

from __future__ import annotations

from typing import Any

import lect
from lect import Operation, Tensor
from lect_nn_ops.cpu.convolution import kernels, neighbours
from lect_nn_ops.ops import channels_last, convolution, pooling
from lect_nn_ops.ops.channels_last import to_first
from lect_nn_ops.ops.integer_convolution import conv_integer
from lect_nn_ops.ops.views import transpose
from lect_nn_ops.rewrites.channels_last import HasChannelsLast, OfElementwise, was_last
from lect_nn_ops.rewrites.transposes import permuted


class ChannelsLast(lect.Pass):
    """Moves convolutions, and the ops between them, to a layout with the channels last."""

    phase = "optimize"

    def run(self, program: lect.Program, target: str | None) -> bool:
        if target is None or "simd" not in program.ir_context.families(target):
            return False
        changed, pending = False, list(program.walk())[::-1]
        while pending:
            op = pending.pop()
            if op.definition is None:
                continue
            if form := _channels_last_form(op):
                with lect.Builder.at(op):
                    operands = op.definition.arguments(op, [*map(Tensor, op.operands)])
                    moved = form.build(*operands, **op.definition.keywords(op))
                    results = moved if isinstance(moved, tuple) else (moved,)
                    op.replace_with([to_first(result).value for result in results])
                changed = True
            elif op.definition is transpose and was_last(Tensor(op.operands[0])):
                with lect.Builder.at(op):  # Or its users would take it for the pass's own.
                    op.replace_with([permuted(op.operands[0], op.attribute("axes")).value])
                changed = True
            elif _is_worth_inlining(op, target):
                pending += reversed(op.definition.instance(op).inline(op))
                changed = True
        return changed


def _channels_last_form(op: Operation) -> HasChannelsLast | None:
    """Convolutions start the layout. Any other op takes it up only from an operand."""
    if op.definition is convolution.conv:
        return _Convolution(op) if kernels.has_known_filters(op) else None
    if op.definition is conv_integer and conv_integer.keywords(op)["layout"] == "NCHW":
        return _IntegerConvolution(op)
    if op.definition is convolution.conv_transpose:
        return _TransposedConvolution(op) if kernels.splits_into_phases(op) else None
    if not _follows_a_transpose(op):
        return None
    if op.definition in (pooling.max_pool, pooling.avg_pool):
        return _Pool(op)
    return OfElementwise(op) if op.has(lect.Elementwise) else op.interface(HasChannelsLast)


def _follows_a_transpose(op: Operation) -> bool:
    values = (*op.operands, *op.results)
    if op.regions or not op.results or not all(isinstance(v.type, lect.ShapedType) for v in values):
        return False
    rank = len(op.results[0].type.shape)
    return any(len(x.type.shape) == rank and was_last(Tensor(x)) for x in op.operands)


def _is_worth_inlining(op: Operation, target: str) -> bool:
    """Whether a transpose has met an op made of elementwise ones, like a plugin's activation."""
    if not _follows_a_transpose(op) or op.name in op.ir_context.kernels(target):
        return False
    body = op.definition.instance(op).body if op.definition else None
    traits = lect.ConstantLike, lect.Terminator, lect.Elementwise
    return body is not None and all(any(map(inner.has, traits)) for inner in body)


class _Convolution(HasChannelsLast):
    def build(self, x: Tensor, w: Tensor, bias: Tensor | None, **attributes: Any) -> Any:
        if not was_last(x) and kernels.prefers_nchw(w, attributes["groups"]):
            return channels_last.conv_channels_last(x, w, bias, input_layout="NCHW", **attributes)
        last = self.last(x)
        return neighbours.convolved(last, _has_one_user(x, self.subject), w, bias, **attributes)


class _IntegerConvolution(HasChannelsLast):
    def build(self, x: Tensor, *others: Any, layout: str, **attributes: Any) -> Any:
        return conv_integer(self.last(x), *others, layout="NHWC", **attributes)


class _TransposedConvolution(HasChannelsLast):
    def build(self, x: Tensor, *others: Tensor | None, **attributes: Any) -> Any:
        return channels_last.conv_transpose_channels_last(self.last(x), *others, **attributes)


class _Pool(HasChannelsLast):
    def build(self, x: Tensor, **attributes: Any) -> Any:
        pool: lect.OpDefinition = channels_last.avg_pool_channels_last
        if self.subject.definition is pooling.max_pool:
            pool = channels_last.max_pool_channels_last
        return neighbours.pooled(pool, self.last(x), _has_one_user(x, self.subject), **attributes)


def _has_one_user(x: Tensor, op: Operation) -> bool:
    return x.value.other_user([op]) is None
