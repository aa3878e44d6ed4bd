"""Linear algebra."""

from __future__ import annotations

import lect
import lect_nn_ops as nn
from lect import LectError, Tensor
from lect_onnx.converters.casts import widened
from lect_onnx.importing.registry import converter


@converter("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    product = nn.matmul(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    *batch, rows, columns = product.shape
    return product.reshape(batch + [rows] * (a.ndim > 1) + [columns] * (b.ndim > 1))


@converter("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if b.ndim != 2:
        raise LectError(f"its second operand must be a matrix, not {list(b.shape)}")
    element = a.element_type
    if alpha != 1 or beta not in (0, 1):
        a, b, c = widened(a), widened(b), None if c is None else widened(c)
    product = matmul(a.mT if transA and a.ndim > 1 else a, b.mT if transB else b)
    y = product if alpha == 1 else product * alpha
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else c * beta)
        message = f"cannot broadcast {list(c.shape)} to {list(product.shape)}"
        for before, after in zip((product.ndim, *product.shape), (y.ndim, *y.shape), strict=False):
            lect.require_equal(before, after, message)
    return y.astype(element)


@converter("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return nn.einsum(*operands, equation=equation)


@converter("Det")
def det(x: Tensor) -> Tensor:
    return nn.det(x)
