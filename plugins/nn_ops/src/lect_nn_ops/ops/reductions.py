"""Ops that combine the elements along some axes. `axes=None` means all of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import Tensor
from lect_kernel import experimental as kx
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.shapes import common_element, normalize_axes, normalize_axis


def reduction(
    x: Tensor, axes: Sequence[int] | None, keepdims: bool, combine: Callable[..., Any]
) -> Tensor:
    """The formula in which `combine(extents, term)` reduces over `axes`."""
    reduced = sorted(normalize_axes(axes, x.ndim))
    kept = [axis for axis in range(x.ndim) if keepdims or axis not in reduced]

    def element(*outer: Any) -> Any:
        def term(*inner: Any) -> kernel.Scalar:
            at = dict(zip(kept, outer, strict=True)) | dict(zip(reduced, inner, strict=True))
            return kernel.element(x, [at[axis] for axis in range(x.ndim)])

        return combine([x.shape[axis] for axis in reduced], term)

    return kernel.compute([1 if axis in reduced else x.shape[axis] for axis in kept], element)


def _mean(extents: Sequence[Any], term: Callable[..., Any]) -> Any:
    return kernel.sum(extents, term) / math.prod(extents)


@NnDialect.op
def reduce_sum(x: Tensor, *, axes: Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """The sum. Integers wrap."""
    common_element(x, kinds="iufc")
    return reduction(x, axes, keepdims, kernel.sum)


@NnDialect.op
def reduce_prod(x: Tensor, *, axes: Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """The product. Integers wrap."""
    common_element(x, kinds="iufc")
    return reduction(x, axes, keepdims, kernel.prod)


@NnDialect.op
def reduce_mean(x: Tensor, *, axes: Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """The mean; of nothing, NaN."""
    common_element(x, kinds="fc")
    return reduction(x, axes, keepdims, _mean)


@NnDialect.op
def reduce_max(x: Tensor, *, axes: Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """The largest; of nothing, the lowest value."""
    common_element(x, kinds="biuf")
    return reduction(x, axes, keepdims, kernel.max)


@NnDialect.op
def reduce_min(x: Tensor, *, axes: Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """The smallest; of nothing, the highest value."""
    common_element(x, kinds="biuf")
    return reduction(x, axes, keepdims, kernel.min)


def _search(
    x: Tensor, extreme: Callable[..., Any], axis: int, keepdims: bool, last: bool
) -> Tensor:
    common_element(x, kinds="biuf")
    count = x.shape[normalize_axis(axis, x.ndim)]
    lect.require(count - 1, "cannot search an empty axis")

    def position(extents: Sequence[Any], term: Callable[..., Any]) -> Any:
        best = extreme(extents, term)
        pick, missing = (kernel.max, -1) if last else (kernel.min, count)
        # If there is a NaN it is the best, though it equals nothing.
        return pick(count, lambda k: kx.where((term(k) == best) | np.isnan(term(k)), k, missing))

    return reduction(x, [axis], keepdims, position)


@NnDialect.op
def argmax(x: Tensor, *, axis: int = -1, keepdims: bool = False, last: bool = False) -> Tensor:
    """Where the largest is, or a NaN, as int64: the first such, or the `last`."""
    return _search(x, kernel.max, axis, keepdims, last)


@NnDialect.op
def argmin(x: Tensor, *, axis: int = -1, keepdims: bool = False, last: bool = False) -> Tensor:
    """Where the least is, or a NaN, as int64: the first such, or the `last`."""
    return _search(x, kernel.min, axis, keepdims, last)
