"""Ops that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import Size, Tensor, sizes
from lect_torch.converters.registry import ResultType, as_dtype, aten, converts


def _axes(x: Tensor, given: int | Sequence[int] | None) -> Sequence[int] | None:
    """To torch an empty list means all the axes, and a tensor of rank 0 has an axis 0."""
    return None if not x.ndim else [given] if isinstance(given, int) else given or None


def _reducing(op: Callable[..., Any]) -> Callable[..., Any]:
    def convert(
        result: ResultType, x: Tensor, axes: Any = None, keepdim: bool = False, *, dtype: Any = None
    ) -> Any:
        return op(
            x.astype(result.dtype).astype(result.opmath), axes=_axes(x, axes), keepdims=keepdim
        )

    return convert


converts(aten.sum.dim_IntList)(_reducing(nn.reduce_sum))
converts(aten.mean.default, aten.mean.dim)(_reducing(nn.reduce_mean))
converts(aten.prod.default, aten.prod.dim_int)(_reducing(nn.reduce_prod))
converts(aten.amax.default, aten.max.default)(_reducing(nn.reduce_max))
converts(aten.amin.default, aten.min.default)(_reducing(nn.reduce_min))


@converts(aten.any.default, aten.any.dim, aten.any.dims)
def any_(result: ResultType, x: Tensor, axes: Any = None, keepdim: bool = False) -> Tensor:
    truths = x.astype(np.bool_)
    return truths if axes == [] else nn.reduce_max(truths, axes=_axes(x, axes), keepdims=keepdim)


@converts(aten.var_mean.correction)
def variance_and_mean(
    result: ResultType, x: Any, axes: Any = None, *, correction: Any = None, keepdim: bool = False
) -> Any:
    x, axes = x.astype(result.opmath), _axes(x, axes)
    mean = nn.reduce_mean(x, axes=axes, keepdims=True)
    count = as_dtype(sizes.product(x.shape[k] for k in axes or range(x.ndim)), x.dtype)
    degrees_of_freedom = nn.maximum(count - (1 if correction is None else correction), 0)
    squares = nn.reduce_sum((x - mean) * (x - mean), axes=axes, keepdims=keepdim)
    return squares / degrees_of_freedom, mean.reshape(squares.shape)


@converts(aten.var.correction)
def variance(result: ResultType, *arguments: Any, **keywords: Any) -> Any:
    return variance_and_mean(result, *arguments, **keywords)[0]


def _declare_arg_reduction(
    search: Callable[..., Any], extreme: Any, position: Any, both: Any
) -> None:
    @converts(position)
    def index(result: ResultType, x: Tensor, axis: int | None = None, keepdim: bool = False) -> Any:
        found = search(x.ravel()) if axis is None or not x.ndim else search(x, axis=axis)
        return found.reshape(result.shape)

    @converts(both)
    def value_and_index(result: ResultType, x: Tensor, axis: int, keepdim: bool = False) -> Any:
        return extreme(x, axes=_axes(x, axis), keepdims=keepdim), index(result, x, axis)


_declare_arg_reduction(nn.argmax, nn.reduce_max, aten.argmax.default, aten.max.dim)
_declare_arg_reduction(nn.argmin, nn.reduce_min, aten.argmin.default, aten.min.dim)


@converts(aten.cumsum.default)
def cumsum(result: ResultType, x: Tensor, axis: int, *, dtype: Any = None) -> Tensor:
    return nn.cumsum(x.astype(result.dtype), axis=axis)


@converts(aten.cumprod.default)
def cumprod(result: ResultType, x: Tensor, axis: int, *, dtype: Any = None) -> Tensor:
    return nn.cumprod(x.astype(result.dtype), axis=axis)


@converts(aten._softmax.default)
def softmax(result: ResultType, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    return nn.softmax(x.astype(result.dtype), axes=[axis])


@converts(aten._log_softmax.default)
def log_softmax(result: ResultType, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    return nn.log_softmax(x.astype(result.dtype), axes=[axis])


@converts(aten.sort.default, aten.sort.stable)
def sort(
    result: ResultType, x: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = None
) -> Any:
    x = x.reshape(x.shape or 1)
    order = nn.argsort(x, axis=dim, descending=descending)
    return nn.gather_elements(x, order, axis=dim).reshape(result.shape), order.reshape(result.shape)


@converts(aten.topk.default)
def top_k(
    result: ResultType, x: Tensor, k: Size, axis: int = -1, largest: bool = True, sorts: bool = True
) -> Any:
    best = nn.top_k(x.reshape(x.shape or 1), k=k if x.ndim else 1, axis=axis, largest=largest)
    return [part.reshape(result.shape) for part in best]
