"""`fold-into-matmul`: transposes and constant scales around a product move into it.

A matmul reads its operands through any transpose and scales its result as it stores it, so the best
place for a transpose is in front and for a scale behind, unless constant weights can absorb them.
Moving a scale changes how the product rounds and when it overflows, so this runs only when asked.
"""

from __future__ import annotations

import math

import numpy as np

from lect import Operation, Tensor, Value
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.elementwise import divide, multiply
from lect_nn_ops.ops.linear import matmul
from lect_nn_ops.ops.views import transpose
from lect_nn_ops.rewrites.operands import private_producer, producer, scaling, unscaled
from lect_nn_ops.rewrites.transposes import permuted

_PHASE = "fold-into-matmul"


@NnDialect.rewrite(transpose, phase=_PHASE)
def fold_transposed_product(op: Operation) -> Tensor | None:
    """(a @ b).mT is b.mT @ a.mT, which is simpler if an operand is transposed or constant."""
    product, rank = private_producer(op.operands[0], matmul), len(op.result.type.shape)
    if product is None or [axis % rank for axis in op.attribute("axes")] != _swapping(rank):
        return None
    if not any(producer(x, transpose) or x.constant is not None for x in product.operands):
        return None
    return matmul(*[permuted(x, _swapping(len(x.type.shape))) for x in product.operands[::-1]])


def _swapping(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


@NnDialect.rewrite(matmul, phase=_PHASE)
def fold_transposed_weights(op: Operation) -> Tensor | None:
    """`fold` leaves large weights alone, as most of their transposes are never needed."""
    for at, operand in enumerate(op.operands):
        view = private_producer(operand, transpose)
        if view and (weights := view.operands[0].constant) is not None and _is_native(operand):
            return _with_operand(op, at, weights.transpose(view.attribute("axes")).copy())
    return None


@NnDialect.rewrite(matmul, phase=_PHASE)
def lift_operand_scales(op: Operation) -> Tensor | None:
    """(a * s) @ (b * t) is (a @ b) * (s * t)."""
    if not _is_native(op.result):
        return None
    found = [_unscaled_operand(operand) for operand in op.operands]
    factor = math.prod(factor for _, factor in found)
    if all(factor == 1 for _, factor in found) or not _stays_ordinary(1.0, factor, op.result):
        return None
    product = matmul(*[x for x, _ in found])
    return product if factor == 1 else multiply(product, factor)  # type: ignore[no-any-return]


def _unscaled_operand(operand: Value) -> tuple[Tensor | Value, float]:
    """An operand without its scale, which may stand in front of a transpose, and that scale."""
    view = private_producer(operand, transpose)
    x, factor = unscaled(view.operands[0] if view else operand)
    return (permuted(x, view.attribute("axes")) if view else x), factor


@NnDialect.rewrite((multiply, divide), phase=_PHASE)
def merge_product_scales(op: Operation) -> Tensor | None:
    outer = scaling(op) if _is_native(op.result) else None
    if outer is None:
        return None
    x, factor = unscaled(outer[0])
    is_merged = x is not outer[0] and _stays_ordinary(factor, outer[1], x)
    return multiply(x, factor * outer[1]) if is_merged and producer(x, matmul) else None


@NnDialect.rewrite((multiply, divide), phase=_PHASE)
def fold_scale_into_weights(op: Operation) -> Tensor | None:
    scaled = scaling(op) if _is_native(op.result) else None
    if scaled is None or (product := private_producer(scaled[0], matmul)) is None:
        return None
    for at, operand in enumerate(product.operands):
        weights = operand.constant
        if weights is not None and _stays_ordinary(weights, scaled[1], operand):
            return _with_operand(product, at, weights * scaled[1])
    return None


def _is_native(value: Value) -> bool:
    """Narrow floats would lose too much by rounding once more, and other types are not NumPy's."""
    element = Tensor(value).element_type
    return element.kind == "f" and element.carrier is element


def _stays_ordinary(numbers: np.typing.ArrayLike, factor: float, like: Value) -> bool:
    """Whether scaling makes no number but zero infinite or subnormal, in the type of `like`."""
    limits, sizes = np.finfo(Tensor(like).dtype), np.abs(np.asarray(numbers))
    least, most = float(sizes.min(where=sizes != 0, initial=1)), float(sizes.max(initial=1))
    return float(limits.tiny) <= least * abs(factor) and most * abs(factor) <= float(limits.max) / 2


def _with_operand(product: Operation, at: int, weights: np.typing.NDArray[np.floating]) -> Tensor:
    weights.flags.writeable = False  # The constant then shares it.
    return matmul(*[weights if k == at else x for k, x in enumerate(product.operands)])  # type: ignore[no-any-return]
