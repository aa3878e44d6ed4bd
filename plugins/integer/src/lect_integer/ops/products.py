"""Matrix products of quantised operands."""

from __future__ import annotations

import numpy as np

import lect_nn_ops as nn
from lect import LectError, Tensor
from lect_integer.dialect import IntegerDialect
from lect_integer.ops.quantization import dequantize
from lect_integer.types import common_integer


@IntegerDialect.op
def matmul(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    """`(a - a_zero_point) @ (b - b_zero_point)` in i32, for operands of up to 8 bits.

    A zero point broadcasts to its operand, and is the same all along the axis that is summed.
    """
    return nn.matmul(_centred(a, a_zero_point, -1), _centred(b, b_zero_point, -2))


def _centred(x: Tensor, zero_point: Tensor | None, summed: int) -> Tensor:
    if common_integer(x, zero_point, ordered=True).bits > 8:
        raise LectError(f"takes integers of up to 8 bits, not {x.element_type}")
    if zero_point is None:
        return x.astype(np.int32)
    if zero_point.ndim >= -summed and zero_point.shape[summed] != 1:
        raise LectError(f"the zero point {zero_point.type} varies along the axis that is summed")
    return x.astype(np.int32) - nn.broadcast_to(zero_point, shape=x.shape).astype(np.int32)


@IntegerDialect.op
def dequantize_matmul(
    a: Tensor, weights: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, group: int
) -> Tensor:
    """Floats times a matrix of quantised weights, which stay packed.

    Each scale and zero point serves `group` rows of one column of the weights.
    """
    if weights.ndim != 2:
        raise LectError(f"the weights must be a matrix, not {weights.type}")
    return nn.matmul(a, dequantize(weights, scale, zero_point, axis=0, group=group))
