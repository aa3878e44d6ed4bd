"""NumPy's reductions, running sums and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lect import Tensor, sizes
from lect_nn_ops.array_functions.promotion import astype, kind_of
from lect_nn_ops.ops import reductions, sorting, sums
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.shapes import common_element, normalize_axes

# The types in which NumPy combines elements of each kind, where that is not their own.
_FOR_SUMS = {"b": np.int64, "i": np.int64, "u": np.uint64}
_FOR_MEANS = dict.fromkeys("biu", np.float64)
_FOR_TRUTH = dict.fromkeys("iufc", np.bool_)


def _accumulable(x: Tensor, dtype: Any, by_kind: dict[str, Any]) -> Tensor:
    return astype(x, by_kind.get(kind_of(x), x.element_type) if dtype is None else dtype)


def _reducing(op: Any, by_kind: dict[str, Any], default_axis: int | None = None) -> Any:
    def function(
        x: Tensor, axis: Any = default_axis, dtype: Any = None, *, keepdims: bool = False
    ) -> Any:
        x = _accumulable(x, dtype, by_kind)
        return op(x, axes=normalize_axes(axis, x.ndim), keepdims=keepdims)

    return function


def _scanning(op: Any, default_axis: int | None = None) -> Any:
    def function(x: Tensor, axis: int | None = default_axis, dtype: Any = None) -> Any:
        return _along(op, _accumulable(x, dtype, _FOR_SUMS), axis)

    return function


def _along(op: Any, x: Tensor, axis: int | None) -> Any:
    return op(x.ravel()) if axis is None else op(x, axis=axis)


def _spread(finish: Callable[[Tensor], Any]) -> Callable[..., Any]:
    def function(
        x: Tensor, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False
    ) -> Any:
        x = _accumulable(x, dtype, _FOR_MEANS)
        common_element(x, kinds="f")
        axes, wide = normalize_axes(axis, x.ndim), widened(x)
        centred = wide - wide.mean(axes, keepdims=True)
        freedom = sizes.maximum(math.prod(x.shape[k] for k in axes) - ddof, 0)
        variance = (centred * centred).sum(axes, keepdims=keepdims) / freedom
        return astype(finish(variance), x.element_type)

    return function


def _searching(op: Any) -> Callable[..., Any]:
    def function(x: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Any:
        if axis is None:
            return op(x.ravel()).reshape([1] * x.ndim if keepdims else [])
        return op(x, axis=axis, keepdims=keepdims)

    return function


def _sorting(op: Any) -> Callable[..., Any]:
    def function(x: Tensor, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
        return _along(op, x, axis)  # It is stable, which suits every kind.

    return function


_REDUCTIONS: list[tuple[Any, np.ufunc, Any, dict[str, Any]]] = [
    (np.sum, np.add, reductions.reduce_sum, _FOR_SUMS),
    (np.prod, np.multiply, reductions.reduce_prod, _FOR_SUMS),
    (np.max, np.maximum, reductions.reduce_max, {}),
    (np.min, np.minimum, reductions.reduce_min, {}),
    (np.any, np.logical_or, reductions.reduce_max, _FOR_TRUTH),
    (np.all, np.logical_and, reductions.reduce_min, _FOR_TRUTH),
]

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: _reducing(op, types) for function, _, op, types in _REDUCTIONS},
    **{ufunc.reduce: _reducing(op, types, 0) for _, ufunc, op, types in _REDUCTIONS},
    np.amax: _reducing(reductions.reduce_max, {}),
    np.amin: _reducing(reductions.reduce_min, {}),
    np.mean: _reducing(reductions.reduce_mean, _FOR_MEANS),
    np.var: _spread(lambda variance: variance),
    np.std: _spread(np.sqrt),
    np.cumsum: _scanning(sums.cumsum),
    np.cumprod: _scanning(sums.cumprod),
    np.add.accumulate: _scanning(sums.cumsum, 0),
    np.multiply.accumulate: _scanning(sums.cumprod, 0),
    np.argmax: _searching(reductions.argmax),
    np.argmin: _searching(reductions.argmin),
    np.sort: _sorting(sorting.sort),
    np.argsort: _sorting(sorting.argsort),
}
