"""NumPy's products of vectors and matrices, all by `matmul`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lect import LectError
from lect_nn_ops.array_functions.promotion import asarray, astype, kind_of, promote, promote_to
from lect_nn_ops.ops.einsum import einsum
from lect_nn_ops.ops.linear import matmul
from lect_nn_ops.shapes import normalize_axes, require_shape


def _matmul(a: Any, b: Any) -> Any:
    a, b = promote(a, b)
    if kind_of(a) == "b":
        return _matmul(astype(a, np.int64), b) != 0
    product = matmul(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    product = product[..., 0, :] if a.ndim == 1 else product
    return product[..., 0] if b.ndim == 1 else product


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = promote(a, b)
    if isinstance(axes, (int, np.integer)):
        if axes < 0:
            raise LectError(f"tensordot cannot sum over {axes} axes")
        axes = range(-axes, 0), range(axes)
    left, right = normalize_axes(axes[0], a.ndim), normalize_axes(axes[1], b.ndim)
    summed = [a.shape[k] for k in left]
    require_shape([b.shape[k] for k in right], summed, "the summed axes of the second operand")
    a = a.transpose([*(k for k in range(a.ndim) if k not in left), *left])
    b = b.transpose([*right, *(k for k in range(b.ndim) if k not in right)])
    rows, columns, depth = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(summed)
    product = _matmul(a.reshape(math.prod(rows), depth), b.reshape(depth, math.prod(columns)))
    return product.reshape(*rows, *columns)


def _dot(a: Any, b: Any, out: None = None) -> Any:
    a, b = asarray(a), asarray(b)
    if 0 in (a.ndim, b.ndim):
        return a * b
    return _matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


def _einsum(
    equation: str,
    *operands: Any,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
    optimize: Any = False,
) -> Any:
    promoted = promote_to(operands, dtype, casting)
    if kind_of(promoted[0]) == "b":
        return _einsum(equation, *(astype(x, np.int64) for x in promoted)) != 0
    return einsum(*promoted, equation=equation)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.matmul: _matmul,
    np.tensordot: _tensordot,
    np.dot: _dot,
    np.einsum: _einsum,
    np.outer: lambda a, b, out=None: asarray(a).reshape(-1, 1) * asarray(b).reshape(1, -1),
}
