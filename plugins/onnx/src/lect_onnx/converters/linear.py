"""Matrix products."""

from __future__ import annotations

from typing import Any

import lect_nn_ops as nn
from lect import Tensor
from lect_onnx.importing.registry import converter


@converter("MatMul")
def matmul(a: Tensor, b: Tensor) -> Any:
    product = nn.matmul(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    *batch, rows, columns = product.shape
    return product.reshape(batch + [rows] * (a.ndim > 1) + [columns] * (b.ndim > 1))
