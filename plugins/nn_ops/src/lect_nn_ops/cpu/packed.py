"""`packed_matmul` and `packed_gather`, on weights that are laid out once for the contraction."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
from lect import Operation, Tensor
from lect_kernel import contraction
from lect_kernel import experimental as kx
from lect_kernel.contraction import Dot, Quantized
from lect_nn_ops.block_type import BlockType
from lect_nn_ops.ops import packed
from lect_nn_ops.ops.packed import PackedMatrix


@lect.traced
def packed_matmul(
    a: Tensor,
    weights: Tensor,
    *terms: Tensor | None,
    axis: int,
    group: int,
    context: kx.LoweringContext,
) -> Tensor:
    matrix = PackedMatrix.of(weights, *terms, axis=axis, group=group)
    if _is_left_to_bf16(matrix, context.machine):
        rows = a.reshape(1, -1) if a.ndim == 1 else a
        product = rows.astype(np.float32) @ matrix.weights.T.astype(np.float32)
    else:
        product = contraction.packed_matmul(context.machine, a, _described(matrix))
    return product.reshape(*a.shape[:-1], matrix.shape[0]).astype(a.element_type)


@lect.traced
def packed_gather(
    indices: Tensor,
    weights: Tensor,
    *terms: Tensor | None,
    axis: int,
    group: int,
    context: kx.LoweringContext,
) -> Tensor:
    matrix = PackedMatrix.of(weights, *terms, axis=axis, group=group)
    if _is_left_to_bf16(matrix, context.machine):
        rows: Tensor = matrix.weights[indices]
        return rows.astype(np.float32)
    return contraction.packed_rows(context.machine, matrix.checked(indices), _described(matrix))


def _is_left_to_bf16(matrix: PackedMatrix, machine: kx.Machine) -> bool:
    """The plain matmul then keeps its weights in 16 bits too, and has the faster instruction."""
    element, is_plain = matrix.weights.element_type, all(x is None for x in matrix[2:])
    has_bf16 = Dot.for_floats(machine, np.float32).depth > 1
    return has_bf16 and is_plain and element.kind == "f" and element.bits == 16


def _described(matrix: PackedMatrix) -> Any:
    if isinstance(format := matrix.weights.element_type, BlockType):
        return format.decoder.matrix(kx.as_bytes(matrix.weights))
    return Quantized.of_elements(**matrix._asdict())


def _suits(op: Operation) -> bool:
    weights = op.operands[1].type
    if 0 in weights.shape or op.result.type.element_type.carrier.dtype != np.float32:
        return False
    if isinstance(format := weights.element_type, BlockType):
        return format.decoder.suits_kernels
    return bool(format.bits <= Quantized.MAX_BITS)


KERNELS = [
    lect.Kernel(packed.packed_matmul, packed_matmul, when=_suits),
    lect.Kernel(packed.packed_gather, packed_gather, when=_suits),
]
