"""The ops on packed weights, as the plain ops that they replace."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
from lect import Tensor
from lect_nn_ops.block_type import BlockType
from lect_nn_ops.ops import packed
from lect_nn_ops.ops.blocks import decode_blocks
from lect_nn_ops.ops.indexing import gather, iota


def _matrix(weights: Tensor, *terms: Tensor | None, axis: int, group: int) -> Any:
    """In f32, as `[columns, depth]`."""
    if isinstance(weights.element_type, BlockType):
        return decode_blocks(weights)
    matrix: Any = weights.astype(np.float32)
    given = [x if x is None else x.astype(np.float32) for x in terms]
    scale, zero, offset = (
        x
        if x is None or x.shape[axis] == 1
        else gather(x, iota(count=weights.shape[axis]) // group, axis=axis)
        for x in given
    )
    for step, term in (np.subtract, zero), (np.multiply, scale), (np.add, offset):
        matrix = matrix if term is None else step(matrix, term)
    return matrix if axis % 2 else np.transpose(matrix)


@lect.traced
def _matmul(a: Tensor, *operands: Any, axis: int, group: int) -> Any:
    matrix = _matrix(*operands, axis=axis, group=group)
    return (a.astype(np.float64) @ matrix.T.astype(np.float64)).astype(a.element_type)


@lect.traced
def _gather(indices: Tensor, *operands: Any, axis: int, group: int) -> Any:
    return _matrix(*operands, axis=axis, group=group)[indices]


KERNELS = [lect.Kernel(packed.packed_matmul, _matmul), lect.Kernel(packed.packed_gather, _gather)]
