"""Matrix-vector products (GEMV), which read a large matrix once, where it lies.

Their speed is that of memory, and one core gets the most of it by streaming several rows at a time.
"""

from __future__ import annotations

import functools
from typing import Any

import lect
import lect_kernel as kernel
from lect import Operation, Tensor, Value, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import Dot, Tile, ceil_div, tail_mask
from lect_nn_ops.ops import linear, views
from lect_nn_ops.shapes import normalize_axes

_DOTS_AT_ONCE, _ROWS_AT_ONCE = 4, 8
_MIN_SIDE = 256
_ROWS_A_TASK, _COLUMNS_A_TASK = 256, 4096
_BYTES_A_CYCLE = 16


@lect.traced
def matvec_by_dots(a: Tensor, b: Tensor, *, context: kx.LoweringContext) -> Tensor:
    """For a matrix whose summed axis runs along memory: each result is a dot product."""
    tile, matrix, vector = _operands(context.machine, a, b)
    count, depth = matrix.shape

    def task(result: kx.Memory, number: Scalar) -> None:
        first, dots = number * tile.width, kx.scratch([tile.width], tile.dtype)
        for t in kx.loop(ceil_div(kx.minimum(count - first, tile.width), tile.height)):
            for rows in tile.rows(
                t * tile.height, kx.as_size(kx.minimum(count - first, tile.width))
            ):
                sums = tile.contract(
                    rows,
                    ([step] for step in kx.vectors(depth, tile.width)),
                    lambda row, step: kx.memory(matrix).read([first + row, step[0]], step[1]),
                    lambda step: kx.memory(vector).read([step[0]], step[1]),
                )
                for row, total in zip(rows, sums, strict=True):
                    dots[row] = kx.fold("add", total)
        lane = kx.lanes(tile.width)
        result.write([first + lane], dots[lane], tail_mask(first, count, tile.width))

    type = a.ir_context.foundation.tensor_type([count], tile.dtype)
    tasks = [ceil_div(count, tile.width)]
    return _result(kx.launch(task, type, tasks=tasks, work=_cycles(matrix)), a, b)


@lect.traced
def matvec_by_sums(a: Tensor, b: Tensor, *, context: kx.LoweringContext) -> Tensor:
    """For the other layout: a task adds up a band of scaled rows, and a formula the bands."""
    tile, transposed, vector = _operands(context.machine, a, b)
    matrix, (columns, depth) = transposed.T, transposed.shape
    bands = ceil_div(depth, _ROWS_A_TASK)

    def task(partial: kx.Memory, band: Scalar, part: Scalar) -> None:
        first, start = band * _ROWS_A_TASK, part * _COLUMNS_A_TASK
        count = kx.minimum(depth - first, _ROWS_A_TASK)
        width = kx.minimum(columns - start, _COLUMNS_A_TASK)
        sums = kx.scratch([_COLUMNS_A_TASK], tile.dtype)

        def read(column: Scalar, mask: Scalar | None, row: Scalar) -> Scalar:
            return kx.memory(matrix).read([row, start + column], mask)

        def add(rows: list[Scalar]) -> None:
            for i, mask in kx.vectors(width, tile.width):
                rhs = functools.partial(read, i, mask)
                sums[i] += tile.contract([0], [rows], lambda _, row: vector[row], rhs)[0]

        for i, _ in kx.vectors(width, tile.width):
            sums[i] = 0
        for k in kx.loop(count // _ROWS_AT_ONCE):
            add([first + k * _ROWS_AT_ONCE + r for r in range(_ROWS_AT_ONCE)])
        for k in kx.loop(count % _ROWS_AT_ONCE):
            add([first + count - 1 - k])
        for i, mask in kx.vectors(width, tile.width):
            partial.write([band, start + i], sums[i], mask)

    type = a.ir_context.foundation.tensor_type([bands, columns], tile.dtype)
    tasks = [bands, ceil_div(columns, _COLUMNS_A_TASK)]
    partial = kx.launch(task, type, tasks=tasks, work=_cycles(matrix))
    total = kernel.compute([columns], lambda j: kernel.sum(bands, lambda band: partial[band, j]))
    return _result(total, a, b)


def _operands(machine: kx.Machine, a: Tensor, b: Tensor) -> tuple[Tile, Tensor, Tensor]:
    """The tile, the matrix with its summed axis last, and the vector."""
    matrix, vector = (a, b) if b.shape[-1] == 1 else (b.mT, a)
    tile = Tile(machine, Dot.fma(a.element_type.carrier.dtype), height=_DOTS_AT_ONCE, vectors=2)
    return tile, matrix.reshape(matrix.shape[-2:]), vector.reshape(vector.size)


def _result(sums: Tensor, a: Tensor, b: Tensor) -> Tensor:
    batch, rows, _, columns = linear.matmul_sizes(a, b)
    return sums.reshape(*batch, rows, columns).astype(a.element_type)


def _cycles(matrix: Tensor) -> Any:
    return matrix.size * matrix.dtype.itemsize // _BYTES_A_CYCLE


def is_transposed(x: Value) -> bool:
    """Whether x is a view that moves the last axis."""
    op, rank = x.op, Tensor(x).ndim
    if op is None or op.definition is not views.transpose:
        return False
    return normalize_axes(op.attribute("axes"), rank)[-1] != rank - 1


def _form(op: Operation, context: kx.LoweringContext) -> str | None:
    """Which kernel takes a matmul, if it is of one vector and one large matrix in memory."""
    *batch, rows, columns = op.result.type.shape
    matrix, element = op.operands[0 if columns == 1 else 1], op.result.type.element_type
    machine, is_constant = context.machine, context.is_constant(matrix)
    is_small = any(sizes.nonnegative(_MIN_SIDE - 1 - n) for n in matrix.type.shape[-2:])
    if 1 not in (rows, columns) or sizes.product(batch) != 1 or is_small:
        return None
    if element.kind != "f" or element.carrier is not element:
        return None
    if is_constant:  # It is laid out for dots, unless a GEMM would pack it into half the bytes.
        return "dots" if columns == 1 or Dot.for_floats(machine, element.dtype).depth == 1 else None
    stored = matrix.op.operands[0] if matrix.op and is_transposed(matrix) else matrix
    if stored.op is not None:  # What computes the matrix can fuse into the formula.
        return None
    return "dots" if (columns == 1) != is_transposed(matrix) else "sums"


def _kernel(function: Any, form: str) -> lect.Kernel:
    return lect.Kernel(
        linear.matmul, function, lambda op, *, context: _form(op, context) == form, priority=2
    )


KERNELS = [_kernel(matvec_by_dots, "dots"), _kernel(matvec_by_sums, "sums")]
