"""Ops that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import Tensor
from lect_onnx.converters.axes import around_axis, axis_mask, without_axes
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.value import OnnxValue, sizes_of, sizes_tensor


def _in_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a reduction of several steps, which must not round or overflow in between."""

    def reduce(x: Tensor, **where: Any) -> Any:
        element = x.element_type
        wide = x.astype(element.carrier if element.kind == "f" else np.float64)
        return function(wide, **where).astype(element)

    return reduce


def _mean(x: Tensor, **where: Any) -> Any:
    is_float = x.element_type.kind == "f"
    return (nn.reduce_mean if is_float else _in_floats(nn.reduce_mean))(x, **where)


def _log_sum_exp(x: Tensor, **where: Any) -> Any:
    largest = nn.reduce_max(x, axes=where["axes"], keepdims=True)
    shift = nn.select(nn.isinf(largest), 0, largest)
    total = nn.reduce_sum(nn.exp(x - shift), **where)
    return nn.log(total) + shift.reshape(total.shape)


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceL1": lambda x, **where: nn.reduce_sum(abs(x), **where),
    "ReduceL2": _in_floats(lambda x, **where: nn.sqrt(nn.reduce_sum(x * x, **where))),
    "ReduceLogSum": _in_floats(lambda x, **where: nn.log(nn.reduce_sum(x, **where))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
    "ReduceMax": nn.reduce_max,
    "ReduceMean": _mean,
    "ReduceMin": nn.reduce_min,
    "ReduceProd": nn.reduce_prod,
    "ReduceSum": nn.reduce_sum,
    "ReduceSumSquare": lambda x, **where: nn.reduce_sum(x * x, **where),
}


@converter(*_REDUCTIONS)
def reduce(
    x: Tensor,
    axes: OnnxValue | None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    node: NodeInfo,
) -> Any:
    function = _REDUCTIONS[node.op_type]
    if axes is None or axes.size == 0:
        everything = () if noop_with_empty_axes else range(x.ndim)
        return function(x, axes=everything, keepdims=bool(keepdims))
    if (known := axes.integers()) is not None:
        return function(x, axes=known, keepdims=bool(keepdims))
    is_reduced, shape = axis_mask(axes, x.ndim), sizes_tensor(x.shape)
    if axes.size == 1:
        parts = around_axis(x.shape, axes)
    else:  # Each axis becomes two, one kept and one reduced, and the run makes one of them 1.
        parts = sizes_of(
            nn.select(is_reduced[:, None] != np.array([True, False]), shape[:, None], 1)
        )
    result = function(x.reshape(parts), axes=range(1, len(parts), 2), keepdims=False)
    if keepdims:
        return result.reshape(sizes_of(nn.select(is_reduced, 1, shape)))
    return result.reshape(without_axes(x.shape, axes))


@converter("CumSum", "CumProd")
def cumulative(
    x: Tensor, axis: OnnxValue, *, exclusive: int = 0, reverse: int = 0, node: NodeInfo
) -> Tensor:
    op = nn.cumsum if node.op_type == "CumSum" else nn.cumprod
    options = {"exclusive": bool(exclusive), "reverse": bool(reverse)}
    if known := axis.integers():
        return op(x, axis=known[0], **options)
    return op(x.reshape(around_axis(x.shape, axis)), axis=1, **options).reshape(x.shape)
