"""Linear algebra."""

from __future__ import annotations

import lect
import lect_nn_ops as nn
from lect import LectError, Size, Tensor
from lect_onnx.converters.broadcasting import broadcastable, expanded, joint_size
from lect_onnx.converters.casts import widened
from lect_onnx.importing.registry import NodeInfo, converter


@converter("MatMul")
def matmul(a: Tensor, b: Tensor, *, node: NodeInfo) -> Tensor:
    a, b = broadcastable(node, a, b, skipped=2)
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
    node: NodeInfo,
) -> Tensor:
    if b.ndim != 2:
        raise LectError(f"its second operand must be a matrix, not {list(b.shape)}")
    element = a.element_type
    if alpha != 1 or beta not in (0, 1):
        a, b, c = widened(a), widened(b), None if c is None else widened(c)
    product = matmul(a.mT if transA and a.ndim > 1 else a, b.mT if transB else b, node=node)
    y = product if alpha == 1 else product * alpha
    if c is not None and beta != 0:
        c = expanded(c, y.shape) if c.ndim <= y.ndim else c
        y = y + (c if beta == 1 else c * beta)
        message = f"cannot broadcast {list(c.shape)} to {list(product.shape)}"
        for before, after in zip((product.ndim, *product.shape), (y.ndim, *y.shape), strict=False):
            lect.require_equal(before, after, message)
    return y.astype(element)


@converter("Einsum")
def einsum(*operands: Tensor, equation: str, node: NodeInfo) -> Tensor:
    labels, _ = nn.einsum_labels(equation, [x.ndim for x in operands])
    extents: dict[str, Size] = {}
    for x, own in zip(operands, labels, strict=True):
        for label, extent in zip(own, x.shape, strict=True):
            extents[label] = joint_size(node, extents.get(label, 1), extent)
    shapes = [[extents[label] for label in own] for own in labels]
    return nn.einsum(*map(expanded, operands, shapes), equation=equation)


@converter("Det")
def det(x: Tensor) -> Tensor:
    return nn.det(x)
