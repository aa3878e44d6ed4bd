"""`integer.matmul` on the processor's dot-product instructions.

The loops multiply the operands as they are stored. Ops that fuse into the GEMM then take out the
zero points, with `(a - x) . (b - y) = a . b - x sum(b) - y sum(a - x)`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import Operation, Tensor
from lect_integer.ops import products
from lect_integer.types import limits
from lect_kernel import contraction
from lect_kernel import experimental as kx
from lect_kernel.contraction import MAX_SMALL_RHS, Dot, Tile


@lect.traced
def matmul(
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None,
    b_zero: Tensor | None,
    *,
    context: kx.LoweringContext,
) -> Any:
    return _matmul(context.machine, a, b, a_zero, b_zero, is_rhs_small=False)


@lect.traced
def matmul_by_small(
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None,
    b_zero: Tensor | None,
    *,
    context: kx.LoweringContext,
) -> Any:
    return _matmul(context.machine, a, b, a_zero, b_zero, is_rhs_small=True)


def _has_small_weights(op: Operation) -> bool:
    weights = Tensor(op.operands[1])
    if max(map(abs, limits(weights.element_type))) <= MAX_SMALL_RHS:
        return True
    known = weights.constant if weights.element_type.kind == "i" else None
    return (
        known is not None and max(-int(known.min(initial=0)), known.max(initial=0)) <= MAX_SMALL_RHS
    )


def _matmul(
    machine: kx.Machine, a: Tensor, b: Tensor, a_zero: Any, b_zero: Any, is_rhs_small: bool
) -> Any:
    dot = Dot.for_bytes(machine, is_rhs_small)
    (a, a_zero), (b, b_zero) = _converted(a, a_zero, dot.lhs), _converted(b, b_zero, dot.rhs)
    shape = nn.matmul(a, b.astype(a.dtype)).shape  # Unused, and so never computed.
    total: Any = contraction.matmul(Tile.fitting(machine, dot, shape[-1]), a, b, shape)
    if a_zero is not None:
        total = total - a_zero * _sums(b, -2)
    if b_zero is not None:
        centred = a.astype(np.int32) if a_zero is None else a.astype(np.int32) - a_zero
        total = total - b_zero * _sums(centred, -1)
    return total


def _converted(x: Tensor, zero_point: Tensor | None, dtype: Any) -> tuple[Tensor, Any]:
    """The operand in a dtype that an instruction takes, and its zero point there, as an i32."""
    (low, high), room = limits(x.element_type), np.iinfo(dtype)
    shift = 128 if low < room.min else -128 if high > room.max else 0
    zero: Any = None if zero_point is None else zero_point.astype(np.int32)
    if not shift:
        return x.astype(dtype), zero
    shifted = nn.elementwise(lambda value: value.astype(np.int16) + shift, x, dtype=dtype)
    return shifted, lect.constant(shift, np.int32) if zero is None else zero + shift


def _sums(x: Tensor, axis: int) -> Any:
    return np.sum(x.astype(np.int32), axis, np.int32, keepdims=True)


KERNELS = [
    lect.Kernel(products.matmul, matmul),
    lect.Kernel(products.matmul, matmul_by_small, when=_has_small_weights, priority=1),
]
