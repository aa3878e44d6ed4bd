"""`integer.dequantize_matmul` is `nn.packed_matmul`, whose kernel serves all packed weights."""

from __future__ import annotations

import numpy as np

import lect
import lect_nn_ops as nn
from lect import Operation, Tensor
from lect_integer.ops import products


@lect.traced
def dequantize_matmul(
    a: Tensor, weights: Tensor, scale: Tensor, zero_point: Tensor | None, *, group: int
) -> Tensor:
    return nn.packed_matmul(a, weights, scale, zero_point, axis=0, group=group)


def _is_supported(op: Operation) -> bool:
    a, weights = (operand.type.element_type for operand in op.operands[:2])
    return bool(a.carrier.dtype == np.float32 and weights.bits <= 16)


KERNELS = [lect.Kernel(products.dequantize_matmul, dequantize_matmul, when=_is_supported)]
