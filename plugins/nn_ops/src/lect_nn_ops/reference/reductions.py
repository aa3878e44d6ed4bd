"""Kernels that combine or order elements. Floats accumulate in float64."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lect_nn_ops.reference.numbers import (
    Array,
    converted,
    kernels,
    largest,
    lowest,
    smallest,
    wide,
)


def _reduced(ufunc: np.ufunc, x: Array, axes: Sequence[int] | None, keepdims: bool) -> Any:
    """NumPy sums pairwise only along memory, so the axes are first moved there."""
    axes = range(x.ndim) if axes is None else axes
    last = tuple(range(-len(axes), 0))
    totals = ufunc.reduce(np.asarray(np.moveaxis(wide(x), axes, last), order="C"), axis=last)
    return np.expand_dims(totals, tuple(axes)) if keepdims else totals


def _total(ufunc: np.ufunc, x: Array, *, axes: Sequence[int] | None, keepdims: bool) -> Array:
    return converted(_reduced(ufunc, x, axes, keepdims), x.dtype)


def _mean(x: Array, *, axes: tuple[int, ...] | None, keepdims: bool) -> Array:
    count = x.size if axes is None else math.prod(x.shape[axis] for axis in axes)
    return converted(_reduced(np.add, x, axes, keepdims) / count, x.dtype)


def _extreme(
    order: Callable[..., Array], x: Array, *, axes: tuple[int, ...] | None, keepdims: bool
) -> Array:
    return order(lambda v: np.max(v, axis=axes, keepdims=keepdims, initial=lowest(v.dtype)), x)


def _search(find: Callable[..., Any], x: Array, *, axis: int, keepdims: bool, last: bool) -> Any:
    found = find(np.flip(wide(x), axis) if last else wide(x), axis=axis, keepdims=keepdims)
    return np.asarray(x.shape[axis] - 1 - found if last else found, np.int64)


def _scan(ufunc: np.ufunc, x: Array, *, axis: int, exclusive: bool, reverse: bool) -> Array:
    direction = slice(None, None, -1 if reverse else 1)
    terms = np.moveaxis(wide(x), axis, 0)[direction]
    if exclusive:
        terms = np.concatenate([np.full_like(terms[:1], ufunc.identity), terms[:-1]])
    return converted(np.moveaxis(ufunc.accumulate(terms)[direction], 0, axis), x.dtype)


def _argsort(x: Array, *, axis: int, descending: bool) -> Any:
    if not descending:
        return np.argsort(wide(x), axis, stable=True).astype(np.int64)
    # Reversed before and after, equal elements stay in their order.
    backwards = np.argsort(np.flip(wide(x), axis), axis, stable=True).astype(np.int64)
    return x.shape[axis] - 1 - np.flip(backwards, axis)


def _matmul(a: Array, b: Array) -> Array:
    return converted(wide(a) @ wide(b), a.dtype)


KERNELS = kernels(
    {
        "reduce_sum": partial(_total, np.add),
        "reduce_prod": partial(_total, np.multiply),
        "reduce_mean": _mean,
        "reduce_max": partial(_extreme, largest),
        "reduce_min": partial(_extreme, smallest),
        "argmax": partial(_search, np.argmax),
        "argmin": partial(_search, np.argmin),
        "cumsum": partial(_scan, np.add),
        "cumprod": partial(_scan, np.multiply),
        "argsort": _argsort,
        "matmul": _matmul,
    }
)
