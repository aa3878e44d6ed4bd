"""NumPy's ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lect import Tensor
from lect_nn_ops.array_functions.promotion import asarray, astype, promote
from lect_nn_ops.ops import elementwise as nn
from lect_nn_ops.ops.linear import matmul


def _promoting(op: Any, *, to_float: bool = False, on_bools: Any = None) -> Callable[..., Any]:
    def ufunc(*operands: Any) -> Any:
        tensors = promote(*operands, to_float=to_float)
        return (on_bools if on_bools and tensors[0].element_type.kind == "b" else op)(*tensors)

    return ufunc


def _logical(op: Any) -> Callable[..., Any]:
    return lambda *operands: op(*[asarray(x, np.bool_) for x in operands])


def _divide(a: Any, b: Any) -> Any:
    a, b = promote(a, b)
    if a.element_type.kind in "biu":
        a, b = astype(a, np.float64), astype(b, np.float64)
    return nn.divide(a, b)


def _matmul(a: Any, b: Any) -> Tensor:
    a, b = promote(a, b)
    product = matmul(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    product = product[..., 0, :] if a.ndim == 1 else product
    return product[..., 0] if b.ndim == 1 else product  # type: ignore[no-any-return]


_SAME_TYPE = (
    *("subtract", "floor_divide", "remainder", "fmod", "power", "maximum", "minimum"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "invert"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("negative", "absolute", "sign", "floor", "ceil", "trunc"),
)
_ON_FLOATS = (
    *("copysign", "atan2", "isnan", "isinf", "rint", "sqrt", "exp", "expm1", "log", "log1p"),
    *("sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): _promoting(getattr(nn, name)) for name in _SAME_TYPE},
    **{getattr(np, name): _promoting(getattr(nn, name), to_float=True) for name in _ON_FLOATS},
    np.add: _promoting(nn.add, on_bools=nn.bitwise_or),
    np.multiply: _promoting(nn.multiply, on_bools=nn.bitwise_and),
    np.divide: _divide,
    np.matmul: _matmul,
    np.logical_and: _logical(nn.bitwise_and),
    np.logical_or: _logical(nn.bitwise_or),
    np.logical_xor: _logical(nn.bitwise_xor),
    np.logical_not: _logical(nn.invert),
    np.positive: lambda x: x,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
}
