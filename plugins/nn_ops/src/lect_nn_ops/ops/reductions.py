"""Ops that combine the elements along some axes. `axes=None` means all of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import OpDefinition, Tensor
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


def _declare(name: str, combine: Callable[..., Any], kinds: str, doc: str) -> OpDefinition:
    def op(x: Tensor, *, axes: Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        common_element(x, kinds=kinds)
        return reduction(x, axes, keepdims, combine)

    op.__name__, op.__doc__ = name, doc
    return NnDialect.op(op)


def _mean(extents: Sequence[Any], term: Callable[..., Any]) -> Any:
    return kernel.sum(extents, term) / math.prod(extents)


reduce_sum = _declare("reduce_sum", kernel.sum, "iufc", "The sum. Integers wrap.")
reduce_prod = _declare("reduce_prod", kernel.prod, "iufc", "The product. Integers wrap.")
reduce_mean = _declare("reduce_mean", _mean, "fc", "The mean; of nothing, NaN.")
reduce_max = _declare(
    "reduce_max", kernel.max, "biuf", "The largest; of nothing, the lowest value."
)
reduce_min = _declare(
    "reduce_min", kernel.min, "biuf", "The smallest; of nothing, the highest value."
)


def _declare_search(name: str, extreme: Callable[..., Any], doc: str) -> OpDefinition:
    def op(x: Tensor, *, axis: int = -1, keepdims: bool = False, last: bool = False) -> Tensor:
        common_element(x, kinds="biuf")
        count = x.shape[normalize_axis(axis, x.ndim)]
        lect.require(count - 1, "cannot search an empty axis")

        def position(extents: Sequence[Any], term: Callable[..., Any]) -> Any:
            best = extreme(extents, term)
            pick, missing = (kernel.max, -1) if last else (kernel.min, count)
            # If there is a NaN it is the best, though it equals nothing.
            return pick(
                count, lambda k: kx.where((term(k) == best) | np.isnan(term(k)), k, missing)
            )

        return reduction(x, [axis], keepdims, position)

    op.__name__, op.__doc__ = name, doc
    return NnDialect.op(op)


argmax = _declare_search(
    "argmax", kernel.max, "Where the largest is, or a NaN, as int64: the first such, or the `last`."
)
argmin = _declare_search(
    "argmin", kernel.min, "Where the least is, or a NaN, as int64: the first such, or the `last`."
)
