"""NumPy's reductions, running sums and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lect import LectError, Tensor, sizes
from lect_nn_ops.array_functions.promotion import asarray, astype, kind_of
from lect_nn_ops.ops import reductions, sorting, sums, views
from lect_nn_ops.ops.widening import widened
from lect_nn_ops.shapes import common_element, normalize_axes

# The types in which NumPy combines elements of each kind, where that is not their own.
_FOR_SUMS = {"b": np.int64, "i": np.int64, "u": np.uint64}
_FOR_MEANS = dict.fromkeys("biu", np.float64)
_FOR_TRUTH = dict.fromkeys("iufc", np.bool_)


def _accumulable(x: Tensor, dtype: Any, by_kind: dict[str, Any]) -> Tensor:
    return astype(x, by_kind.get(kind_of(x), x.element_type) if dtype is None else dtype)


def _identity(ufunc: np.ufunc, initial: Any) -> Any:
    """What stands for the elements that `where` leaves out."""
    if ufunc.identity is None and initial is None:
        raise LectError(f"{ufunc.__name__} has no identity, so where= needs initial=")
    return initial if ufunc.identity is None else ufunc.identity


def _mask(where: Any, x: Tensor) -> Tensor:
    return views.broadcast_to(asarray(where, np.bool_), shape=x.shape)


def _selected(x: Tensor, where: Any, other: Any) -> Any:
    return np.where(_mask(where, x), x, asarray(other, x.element_type))


def _reducing(
    ufunc: np.ufunc, op: Any, by_kind: dict[str, Any], default_axis: int | None = None
) -> Any:
    def function(
        x: Any,
        axis: Any = default_axis,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        x = _accumulable(asarray(x), dtype, by_kind)
        if where is not True:
            x = _selected(x, where, _identity(ufunc, initial))
        result = op(x, axes=normalize_axes(axis, x.ndim), keepdims=bool(keepdims))
        return result if initial is None else ufunc(result, asarray(initial, x.element_type))

    return function


def _without_dtype(reduce: Callable[..., Any]) -> Callable[..., Any]:
    """`np.max` and the like have no parameter `dtype`, so the later ones come one place sooner."""

    def function(x: Any, axis: Any = None, out: None = None, *rest: Any, **named: Any) -> Any:
        return reduce(x, axis, None, out, *rest, **named)

    return function


def _count(x: Tensor, axes: tuple[int, ...], where: Any, keepdims: bool) -> Any:
    """How many elements each result of a reduction takes in."""
    if where is True:
        return math.prod(x.shape[k] for k in axes)
    return astype(_mask(where, x).sum(axes, keepdims=keepdims), x.element_type)


def _mean(
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    x = _accumulable(asarray(x), dtype, _FOR_MEANS)
    axes = normalize_axes(axis, x.ndim)
    if where is True:
        return reductions.reduce_mean(x, axes=axes, keepdims=bool(keepdims))
    wide = widened(x)
    total = wide.sum(axes, keepdims=keepdims, where=where)
    return astype(total / _count(wide, axes, where, keepdims), x.element_type)


def _scanning(op: Any, default_axis: int | None = None) -> Any:
    def function(
        x: Tensor, axis: int | None = default_axis, dtype: Any = None, out: None = None
    ) -> Any:
        return _along(op, _accumulable(x, dtype, _FOR_SUMS), axis)

    return function


def _along(op: Any, x: Tensor, axis: int | None) -> Any:
    return op(x.ravel()) if axis is None else op(x, axis=axis)


def _dispersion(finish: Callable[[Tensor], Any]) -> Callable[..., Any]:
    def function(
        x: Any,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: float | None = None,
    ) -> Tensor:
        if correction is not None and ddof:
            raise LectError("ddof and correction are two names for one parameter")
        ddof = ddof if correction is None else correction
        x = _accumulable(asarray(x), dtype, _FOR_MEANS)
        common_element(x, kinds="f")
        axes, wide = normalize_axes(axis, x.ndim), widened(x)
        if mean is None:
            mean = wide.mean(axes, keepdims=True, where=where)
        centred, count = wide - mean, _count(wide, axes, where, keepdims)
        if where is True and isinstance(ddof, (int, np.integer)):
            freedom: Any = sizes.maximum(count - int(ddof), 0)
        else:
            freedom = np.maximum(asarray(count, wide.element_type) - float(ddof), 0)
        variance = (centred * centred).sum(axes, keepdims=keepdims, where=where) / freedom
        return astype(finish(variance), x.element_type)

    return function


def _arg_reduction(op: Any) -> Callable[..., Any]:
    def function(
        x: Tensor, axis: int | None = None, out: None = None, *, keepdims: bool = False
    ) -> Any:
        if axis is None:
            return op(x.ravel()).reshape([1] * x.ndim if keepdims else [])
        return op(x, axis=axis, keepdims=keepdims)

    return function


def _sorting(op: Any) -> Callable[..., Any]:
    def function(
        x: Tensor,
        axis: int | None = -1,
        kind: Any = None,
        order: None = None,
        *,
        stable: Any = None,
    ) -> Any:
        if order is not None:
            raise LectError("order= names the fields of records, and a tensor has none")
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
_REDUCERS = {function: _reducing(ufunc, op, types) for function, ufunc, op, types in _REDUCTIONS}

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{f: r if f in (np.sum, np.prod) else _without_dtype(r) for f, r in _REDUCERS.items()},
    **{ufunc.reduce: _reducing(ufunc, op, types, 0) for _, ufunc, op, types in _REDUCTIONS},
    np.amax: _without_dtype(_REDUCERS[np.max]),
    np.amin: _without_dtype(_REDUCERS[np.min]),
    np.mean: _mean,
    np.var: _dispersion(lambda variance: variance),
    np.std: _dispersion(np.sqrt),
    np.cumsum: _scanning(sums.cumsum),
    np.cumprod: _scanning(sums.cumprod),
    np.add.accumulate: _scanning(sums.cumsum, 0),
    np.multiply.accumulate: _scanning(sums.cumprod, 0),
    np.argmax: _arg_reduction(reductions.argmax),
    np.argmin: _arg_reduction(reductions.argmin),
    np.sort: _sorting(sorting.sort),
    np.argsort: _sorting(sorting.argsort),
}
