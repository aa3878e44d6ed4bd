"""Matmul as a call of `gemm`, and convolution as a matmul with the windows laid out as columns."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import lect
import lect_kernel as kernel
from lect import Operation, Size, Tensor, sizes
from lect_kernel import experimental as kx
from lect_nn_ops.ops import convolution, linear, views
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.ops.windows import positions, window_dimensions
from lect_nn_ops.shapes import normalize_axes

_FEWEST_FILTERS = 4  # In a group. With fewer, writing the columns costs more than the formula.


def _is_float(op: Operation) -> bool:
    return bool(op.result.type.element_type.kind == "f")


def _is_transposed(value: lect.Value[Any]) -> bool:
    """Whether an operand is another tensor's `mT`, which gemm can read as it lies."""
    op, rank = value.op, len(value.type.shape)
    if op is None or op.definition is not views.transpose:
        return False
    return [*normalize_axes(op.attribute("axes"), rank)] == [*range(rank - 2), rank - 1, rank - 2]


def _matrices(x: Tensor, batch: Sequence[Size], is_transposed: bool) -> tuple[Tensor, Size]:
    """An operand as gemm takes it, and its stride."""
    x = x.mT if is_transposed else x
    x = x if x.dtype.itemsize > 1 else widened(x)
    if sizes.product(x.shape[:-2]) == 1:
        return x, 0
    return views.broadcast_to(x, shape=[*batch, *x.shape[-2:]]), x.shape[-2] * x.shape[-1]


def _matmul_kernel(transposed: tuple[bool, ...]) -> lect.Kernel:
    def matmul(a: Tensor, b: Tensor) -> Tensor:
        batch, rows, depth, columns = linear.matmul_sizes(a, b)
        left, left_stride = _matrices(a, batch, transposed[0])
        right, right_stride = _matrices(b, batch, transposed[1])
        count, height = sizes.product(batch), rows
        if right_stride == 0 and left_stride != 0 and not transposed[0]:
            count, height = 1, count * rows  # One right operand: all the rows are one matrix.
        flags = map(int, transposed)
        product = kx.Gemm(count, height, depth, columns, left_stride, right_stride, *flags)
        return kx.gemm(left, right, product, [*batch, rows, columns]).astype(a.element_type)

    def suits(op: Operation) -> bool:
        return _is_float(op) and tuple(map(_is_transposed, op.operands)) == transposed

    return lect.Kernel(linear.matmul, lect.traced(matmul), when=suits)


@lect.traced
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    strides: Sequence[int] | None,
    pads: Sequence[Size] | None,
    dilations: Sequence[int] | None,
    groups: int,
) -> Tensor:
    element, window = x.element_type, window_dimensions(x, w.shape[2:], strides, pads, dilations)
    if bias is not None:  # The sum is to be rounded once, with its bias.
        x, w = widened(x), widened(w)
    rank, places = len(window), [dim.output_size() for dim in window]
    batch, outputs, depth = x.shape[0], w.shape[0], sizes.product(w.shape[1:])
    # Of a window of one element this is a view of x, which costs nothing.
    columns = kernel.compute(
        [batch, w.shape[1] * groups, *w.shape[2:], *places],
        lambda n, c, *at: kernel.padded(x)[n, c, *positions(window, at[rank:], at[:rank])],
    )
    filters = w.reshape(groups, outputs // groups, depth)
    y = filters @ columns.reshape(batch, groups, depth, sizes.product(places))
    y = y.reshape(batch, outputs, *places)
    return (y if bias is None else y + widened(bias).reshape(outputs, *[1] * rank)).astype(element)


def _has_enough_filters(op: Operation) -> bool:
    filters = op.operands[1].type.shape[0] // convolution.conv.keywords(op)["groups"]
    return _is_float(op) and not sizes.nonnegative(_FEWEST_FILTERS - 1 - filters)


KERNELS = [
    *map(_matmul_kernel, itertools.product([False, True], repeat=2)),
    lect.Kernel(convolution.conv, conv, when=_has_enough_filters),
]
