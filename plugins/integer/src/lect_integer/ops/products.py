"""Matrix products of quantised operands."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import LectError, Operation, Tensor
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
    return nn.matmul(_centred(a, a_zero_point, -1), _centred(b, b_zero_point, -2))  # type: ignore[no-any-return]


def _centred(x: Tensor, zero_point: Tensor | None, summed: int) -> Tensor:
    if common_integer(x, zero_point, ordered=True).bits > 8:
        raise LectError(f"takes integers of up to 8 bits, not {x.element_type}")
    if zero_point is None:
        return x.astype(np.int32)
    if zero_point.ndim >= -summed and zero_point.shape[summed] != 1:
        raise LectError(f"the zero point {zero_point.type} varies along the axis that is summed")
    return x.astype(np.int32) - nn.broadcast_to(zero_point, shape=x.shape).astype(np.int32)  # type: ignore[no-any-return]


@IntegerDialect.op
def dequantize_matmul(
    a: Tensor, weights: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, group: int
) -> Tensor:
    """Floats times a matrix of quantised weights, which stay packed.

    Each scale and zero point serves `group` rows of one column of the weights.
    """
    if weights.ndim != 2:
        raise LectError(f"the weights must be a matrix, not {weights.type}")
    return nn.matmul(a, dequantize(weights, scale, zero_point, axis=0, group=group))  # type: ignore[no-any-return]


@IntegerDialect.rewrite(matmul)
def drop_zero_points_of_zero(op: Operation) -> Any:
    a, b, *zero_points = matmul.arguments(op, [Tensor(operand) for operand in op.operands])
    kept = [z if z is None or z.constant is None or z.constant.any() else None for z in zero_points]
    is_simpler = any(new is not old for new, old in zip(kept, zero_points, strict=True))
    return matmul(a, b, *kept) if is_simpler else None


@IntegerDialect.rewrite(nn.matmul, phase="optimize", benefit=20)
def keep_weights_packed(op: Operation) -> Any:
    """Finds the product with a matrix that is dequantised, and then perhaps transposed."""
    source, summed = op.operands[1].op, 0
    if len(op.operands[1].type.shape) != 2:
        return None
    if source and source.definition is nn.transpose:
        source, summed = source.operands[0].op, source.attribute("axes")[0] % 2
    if source is None or source.definition is not dequantize:
        return None
    weights, *parameters = map(Tensor, source.operands)
    axis, group = (dequantize.keywords(source)[name] for name in ("axis", "group"))
    if group is None:  # Then each column must be one group.
        shape = (-1, 1) if axis is not None and axis % 2 == 0 else (1, -1)
        parameters = [p if p.ndim == 2 else p.reshape(shape) for p in parameters]
        group = weights.shape[summed]
        if any(p.shape[summed] != 1 for p in parameters) or not isinstance(group, int) or not group:
            return None
    elif axis % 2 != summed:
        return None
    operands = [x.T if summed else x for x in (weights, *parameters)]
    return dequantize_matmul(Tensor(op.operands[0]), *operands, group=group)
