"""Matmul as a GEMM. The RHS is packed ahead if it is constant, and else block by block."""

from __future__ import annotations

import lect
from lect import Operation, Tensor, sizes
from lect_kernel import contraction
from lect_kernel import experimental as kx
from lect_kernel.contraction import Dot, Tile
from lect_nn_ops.cpu.matvec import is_transposed
from lect_nn_ops.ops import linear

_MIN_ROWS = 3


@lect.traced
def matmul_packed(a: Tensor, b: Tensor, *, context: kx.LoweringContext) -> Tensor:
    return _matmul(context.machine, a, b, copies_rhs=False)


@lect.traced
def matmul_copied(a: Tensor, b: Tensor, *, context: kx.LoweringContext) -> Tensor:
    return _matmul(context.machine, a, b, copies_rhs=True)


def _matmul(machine: kx.Machine, a: Tensor, b: Tensor, copies_rhs: bool) -> Tensor:
    batch, rows, _, columns = linear.matmul_sizes(a, b)
    tile = Tile.fitting(machine, Dot.for_floats(machine, a.element_type.carrier.dtype), columns)
    sums = contraction.matmul(tile, a, b, [*batch, rows, columns], copies_rhs=copies_rhs)
    return sums.astype(a.element_type)


def _is_gemm(op: Operation, is_rhs_constant: bool) -> bool:
    """Where the RHS is one column, or would be read just once, laying it out does not pay."""
    *_, rows, columns = op.result.type.shape
    is_reused = is_rhs_constant or not sizes.nonnegative(_MIN_ROWS - 1 - rows)
    return op.result.type.element_type.kind == "f" and columns != 1 and is_reused


def _packs_rhs(op: Operation, *, context: kx.LoweringContext) -> bool:
    return _is_gemm(op, context.is_constant(op.operands[1]))


def _copies_rhs(op: Operation, *, context: kx.LoweringContext) -> bool:
    """A transposed RHS takes a pass of its own in any case, which may as well pack it."""
    is_constant = context.is_constant(op.operands[1])
    return _is_gemm(op, is_constant) and not is_constant and not is_transposed(op.operands[1])


KERNELS = [
    lect.Kernel(linear.matmul, matmul_packed, when=_packs_rhs),
    lect.Kernel(linear.matmul, matmul_copied, when=_copies_rhs, priority=1),
]
