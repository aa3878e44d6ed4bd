"""Rewrites that find, in a model, the ops that have fast kernels."""

from __future__ import annotations

from typing import Any

import lect_nn_ops as nn
from lect import Operation, Tensor
from lect_builtin import Float32Type
from lect_integer.dialect import IntegerDialect
from lect_integer.ops.products import dequantize_matmul, matmul
from lect_integer.ops.quantization import dequantize, value_range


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
        summed, source = source.attribute("axes")[0] % 2, source.operands[0].op
    found = _in_groups(source, summed)
    return found and dequantize_matmul(Tensor(op.operands[0]), *found[0], group=found[1])


@IntegerDialect.rewrite(nn.gather, phase="optimize", target="simd")
def find_tied_table(op: Operation) -> Any:
    """A look-up in the weights of a `dequantize_matmul` reads them where its kernel keeps them."""
    table, indices = map(Tensor, op.operands)
    source = table.value.op
    if table.ndim != 2 or op.attribute("axis", 0) % 2 or table.element_type.carrier.dtype != "f4":
        return None
    if source is None or source.definition is not dequantize:
        return None
    views = [user.result for user in source.operands[0].users if user.definition is nn.transpose]
    is_tied = any(user.definition is dequantize_matmul for view in views for user in view.users)
    if not is_tied or (found := _in_groups(source, summed=1)) is None:
        return None
    return nn.packed_gather(indices, *found[0], axis=0, group=found[1]).astype(table.element_type)


def _in_groups(source: Operation | None, summed: int) -> tuple[list[Tensor], int] | None:
    """The operands and the group of a `dequantize_matmul`, for a `dequantize` of a matrix."""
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
    return [x.T if summed else x for x in (weights, *parameters)], group


@IntegerDialect.rewrite((nn.minimum, nn.maximum), phase="optimize", target="simd")
def find_value_range(op: Operation) -> Any:
    """Finds either end of the range that dynamic quantisation starts from."""
    if op.result.type.shape or not isinstance(op.result.type.element_type, Float32Type):
        return None
    end, reduction = (0, nn.reduce_min) if op.definition is nn.minimum else (1, nn.reduce_max)
    for extreme, zero in (op.operands, op.operands[::-1]):
        is_zero = zero.constant is not None and not any(zero.constant.tobytes())
        if is_zero and extreme.op and extreme.op.definition is reduction:
            return value_range(Tensor(extreme.op.operands[0]))[end]
    return None
