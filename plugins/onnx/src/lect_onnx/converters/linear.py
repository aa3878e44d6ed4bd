"""Linear algebra."""

from __future__ import annotations

from typing import Any

import lect_nn_ops as nn
from lect import LectError, Tensor
from lect_onnx.importing.registry import converter


@converter("MatMul")
def matmul(a: Tensor, b: Tensor) -> Any:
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
) -> Any:
    if (a.ndim, b.ndim) != (2, 2):
        raise LectError(f"multiplies matrices, not {list(a.shape)} by {list(b.shape)}")
    product = nn.matmul(a.transpose() if transA else a, b.transpose() if transB else b)
    y = product if alpha == 1 else product * alpha
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else c * beta)
        if y.ndim != 2 or any(n == 1 != m for n, m in zip(product.shape, y.shape, strict=True)):
            raise LectError(f"cannot broadcast {list(c.shape)} to {list(product.shape)}")
    return y.astype(a.element_type)


@converter("Einsum")
def einsum(*operands: Tensor, equation: str) -> Any:
    return nn.einsum(*operands, equation=equation)


@converter("Det")
def det(x: Tensor) -> Any:
    return nn.det(x)
