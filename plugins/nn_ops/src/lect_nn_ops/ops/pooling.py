"""Pooling, on tensors whose axes are batch, channel and then those of space."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lect_kernel
from lect import Size, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.windows import WindowDimension, window_dimensions
from lect_nn_ops.shapes import common_element


def _pooled_shape(x: Tensor, window: Sequence[WindowDimension], ceil_mode: bool) -> list[Size]:
    return [*x.shape[:2], *(dim.output_size(ceil_mode) for dim in window)]


def _reduced(
    reduction: Callable[..., lect_kernel.Scalar],
    source: lect_kernel.padded,
    window: Sequence[WindowDimension],
    n: Any,
    c: Any,
    places: Sequence[Any],
) -> lect_kernel.Scalar:
    def term(*visits: Any) -> lect_kernel.Scalar:
        return source[n, c, *map(WindowDimension.visited_position, window, places, visits)]

    return reduction([dim.visited_taps for dim in window], term)


def lowest(x: Tensor) -> float:
    """What the padding of `max_pool` holds."""
    return -math.inf if x.element_type.kind == "f" else np.iinfo(x.dtype).min


def counted_taps(
    window: Sequence[WindowDimension], places: Sequence[Any], count_include_pad: bool
) -> Any:
    """What the sum of the window at `places` is divided by for its mean."""

    def counted(dim: WindowDimension, place: Any) -> Any:
        def taps_below(limit: Size) -> Any:
            taps = (limit - dim.position(place, 0) + dim.dilation - 1) // dim.dilation
            return np.minimum(np.maximum(taps, 0), dim.taps)  # type: ignore[arg-type]

        if count_include_pad:
            return taps_below(dim.extent + dim.pad_after)
        return taps_below(dim.extent) - taps_below(0)

    return math.prod(map(counted, window, places))


@NnDialect.op
def max_pool(
    x: Tensor,
    *,
    kernel: Sequence[Size],
    strides: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    dilations: Sequence[int] | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window, or NaN if one is. Padding never wins.

    Strides default to 1. `pads` holds the begins, then the ends. With `ceil_mode` a last window
    may overhang the end.
    """
    common_element(x, kinds="iuf")
    source, window = (
        lect_kernel.padded(x, lowest(x)),
        window_dimensions(x, kernel, strides, pads, dilations),
    )

    def element(n: Any, c: Any, *places: Any) -> lect_kernel.Scalar:
        return _reduced(lect_kernel.max, source, window, n, c, places)

    return lect_kernel.compute(_pooled_shape(x, window, ceil_mode), element)


@NnDialect.op
def avg_pool(
    x: Tensor,
    *,
    kernel: Sequence[Size],
    strides: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    dilations: Sequence[int] | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Tensor:
    """The mean of each window of `max_pool`. Padding may count as zeros; an overhang never does."""
    common_element(x, kinds="f")
    source, window = lect_kernel.padded(x), window_dimensions(x, kernel, strides, pads, dilations)

    def element(n: Any, c: Any, *places: Any) -> lect_kernel.Scalar:
        total = _reduced(lect_kernel.sum, source, window, n, c, places)
        return total / counted_taps(window, places, count_include_pad)  # type: ignore[no-any-return]

    return lect_kernel.compute(_pooled_shape(x, window, ceil_mode), element)
