"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import lect
import lect_nn_ops as nn
from lect import Size, Tensor, sizes
from lect_onnx.converters.casts import widened
from lect_onnx.converters.convolution import padding, spatial_axes
from lect_onnx.converters.normalization import p_norm
from lect_onnx.converters.pooled_sizes import pooled_size
from lect_onnx.errors import UnsupportedError
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.value import OnnxValue


def _window(
    x: Tensor,
    kernel: Sequence[int],
    auto_pad: str,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    ceil_mode: int,
) -> dict[str, Any]:
    margins = padding(x.shape[2:], kernel, auto_pad, pads, strides, dilations)
    is_same = auto_pad.startswith("SAME")  # Its sizes are the same in both modes.
    if not ceil_mode and not is_same:
        margins = _with_overhang(x.shape[2:], kernel, margins, strides, dilations)
    return {
        "kernel": kernel,
        "strides": strides,
        "pads": margins,
        "dilations": dilations,
        "ceil_mode": bool(ceil_mode) and not is_same,
    }


def _with_overhang(
    extents: Sequence[Size],
    kernel: Sequence[int],
    pads: Sequence[Size] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
) -> Sequence[Size] | None:
    """The pads, grown at the end for a window that is longer than the padded input."""
    rank = len(extents)
    margins = list(pads or [0] * (2 * rank))
    for axis, (extent, stride, span) in enumerate(
        spatial_axes(extents, kernel, strides, dilations)
    ):
        needed = span - margins[axis] - margins[rank + axis]
        if sizes.nonnegative(extent - needed) or sizes.nonnegative(1 - needed) or stride == 1:
            continue  # No input that has elements can overhang by less than a stride.
        message = f"a window that spans {span} does not fit into {extent} elements"
        lect.require(extent - needed + 2 * stride - 1, message)
        floored = (extent - needed) // stride + 1
        margins[rank + axis] += stride * (pooled_size(extent, int(needed), stride) - floored)
    return margins if any(margin != 0 for margin in margins) else pads


@converter("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
    node: NodeInfo,
) -> Any:
    window = _window(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    largest = nn.max_pool(x, **window)
    if not node.wants(1):
        return largest
    batch, channels, *extents = x.shape
    found, size = nn.max_pool_indices(x, **window), math.prod(extents)
    if storage_order:
        by_columns = nn.iota(count=size).reshape(extents[::-1]).transpose()
        found = nn.gather(by_columns.reshape(size), found)
    planes = nn.iota(count=batch * channels).reshape(batch, channels, *[1] * len(extents))
    return largest, planes * size + found


@converter("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    node: NodeInfo,
) -> Any:
    window = _window(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    if window["ceil_mode"] and count_include_pad and max(dilations or [1]) > 1:
        # ONNX's tests count the taps that overhang the padding, and ONNX Runtime does not. Without
        # dilations, the frameworks that write such nodes settle it: they do not.
        raise UnsupportedError("dilations with both ceil_mode and count_include_pad are ambiguous")
    stated = padding(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)
    if count_include_pad and node.opset >= 19 and window["pads"] and window["pads"] != stated:
        # From this opset on ONNX Runtime does not count an overhang, as in `ceil_mode`.
        if not any(stated or ()):
            return nn.avg_pool(x, **window)
        mean = nn.avg_pool(widened(x), count_include_pad=True, **window)
        counted = _taps_within(x.shape[2:], kernel_shape, stated or (), dilations)
        taps = lect.constant(math.prod(kernel_shape), mean.element_type)
        return (mean * (taps / counted)).astype(x.element_type)
    return nn.avg_pool(x, count_include_pad=bool(count_include_pad), **window)


def _taps_within(
    extents: Sequence[Size],
    kernel: Sequence[int],
    pads: Sequence[Size],
    dilations: Sequence[int] | None,
) -> Size:
    """How many taps of the first window lie in the padded input."""
    rank = len(extents)
    axes = zip(extents, kernel, pads[:rank], pads[rank:], dilations or [1] * rank, strict=True)
    return sizes.product(
        sizes.minimum(taps, (before + extent + after + gap - 1) // gap)
        for extent, taps, before, after, gap in axes
    )


@converter("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    p: int = 2,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Any:
    window = _window(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    powers = abs(x.astype(x.element_type.carrier)) ** p
    # A mean leaves out the taps that overhang the end, so make them padding, which it counts.
    margins = window["pads"] or [0] * (2 * len(kernel_shape))
    if window["ceil_mode"]:
        places = nn.avg_pool(powers, **window).shape[2:]
        rank, ones = len(places), [1] * len(places)
        axes = zip(
            x.shape[2:], places, kernel_shape, strides or ones, dilations or ones, strict=True
        )
        ends = [
            sizes.maximum((n - 1) * stride + (taps - 1) * gap + 1 - extent - before, 0)
            for (extent, n, taps, stride, gap), before in zip(axes, margins[:rank], strict=True)
        ]
        window |= {"pads": [*margins[:rank], *ends], "ceil_mode": False}
    total = nn.avg_pool(powers, count_include_pad=True, **window) * math.prod(kernel_shape)
    return (total ** (1 / p)).astype(x.element_type)


@converter("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Any:
    return nn.reduce_mean(x, axes=range(2, x.ndim), keepdims=True)


@converter("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Any:
    return nn.reduce_max(x, axes=range(2, x.ndim), keepdims=True)


@converter("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Any:
    return p_norm(x, p, range(2, x.ndim)).astype(x.element_type)


@converter("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: OnnxValue | None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Any:
    if output_shape is not None:
        return nn.max_unpool(x, indices, shape=output_shape.sizes())
    rank = len(kernel_shape)
    pads, strides = pads or [0] * (2 * rank), strides or [1] * rank
    axes = zip(x.shape[2:], strides, kernel_shape, pads[:rank], pads[rank:], strict=True)
    extents = [(n - 1) * stride + taps - before - after for n, stride, taps, before, after in axes]
    return nn.max_unpool(x, indices, shape=[*x.shape[:2], *extents])
