"""Convolutions, on tensors whose axes are batch, channel and then those of space."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import LectError, Size, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.windows import WindowDimension, per_axis, positions, window_dimensions
from lect_nn_ops.shapes import common_element, divide_exactly, require_shape


def _check_operands(x: Tensor, w: Tensor, bias: Tensor | None) -> None:
    common_element(x, w, bias, kinds="iufc")
    if w.ndim != x.ndim:
        raise LectError(f"weights of shape {list(w.shape)} need the rank of {list(x.shape)}")


def _biased(total: kernel.Scalar, bias: Tensor | None, channel: Any) -> kernel.Scalar:
    return total if bias is None else total + kernel.element(bias, [channel])


@NnDialect.op
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
) -> Tensor:
    """Correlates x with filters w, of shape [outputs, channels / groups, kernel...].

    `pads` holds the zeros at the begin of each spatial axis, then those at each end.
    """
    _check_operands(x, w, bias)
    window = window_dimensions(x, w.shape[2:], strides, pads, dilations)
    outputs, depth = w.shape[:2]
    outputs_a_group = divide_exactly(outputs, groups, "filters")
    lect.require_equal(
        x.shape[1], depth * groups, f"the weights take {depth * groups} channels, not {x.shape[1]}"
    )
    if bias is not None:
        require_shape(bias.shape, [outputs], "the bias")

    def element(n: Any, output: Any, *places: Any) -> kernel.Scalar:
        def term(c: Any, *taps: Any) -> kernel.Scalar:
            channel = output // outputs_a_group * depth + c
            value = kernel.padded(x)[n, channel, *positions(window, places, taps)]
            return value * kernel.element(w, [output, c, *taps])

        return _biased(kernel.sum(w.shape[1:], term), bias, output)

    return kernel.compute([x.shape[0], outputs, *(dim.output_size() for dim in window)], element)


@NnDialect.op
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] | None = None,
    pads: Sequence[Size] | None = None,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
    output_padding: Sequence[Size] | None = None,
) -> Tensor:
    """The adjoint of `conv`, with w of shape [channels, outputs / groups, kernel...].

    `pads` crop the result, or extend it if negative; `output_padding` extends its ends.
    """
    _check_operands(x, w, bias)
    window = window_dimensions(x, w.shape[2:], strides, pads, dilations)
    channels, outputs_a_group = w.shape[:2]
    depth = divide_exactly(channels, groups, "channels")
    lect.require_equal(
        x.shape[1], channels, f"the weights take {channels} channels, not {x.shape[1]}"
    )
    if bias is not None:
        require_shape(bias.shape, [outputs_a_group * groups], "the bias")
    extras = per_axis("output_padding", output_padding, len(window), 0, least=0)
    extents = [
        (s.extent - 1) * s.stride + s.span + extra - s.pad_before - s.pad_after
        for s, extra in zip(window, extras, strict=True)
    ]
    for extent in extents:
        lect.require(extent, "the pads crop more than the whole result")

    def element(n: Any, output: Any, *at: Any) -> kernel.Scalar:
        def term(c: Any, *candidates: Any) -> Any:
            taps, places, hits = zip(*map(transposed_source, window, at, candidates), strict=True)
            channel = output // outputs_a_group * depth + c
            weight = kernel.padded(w)[channel, output % outputs_a_group, *taps]
            product: Any = kernel.padded(x)[n, channel, *places] * weight
            for hit in hits:
                product = np.where(hit, product, 0)
            return product

        return _biased(kernel.sum([depth, *map(candidate_taps, window)], term), bias, output)

    return kernel.compute([x.shape[0], outputs_a_group * groups, *extents], element)


def candidate_taps(dim: WindowDimension) -> Size:
    """How many taps may padded_at one result. Without dilation, only one in each stride does."""
    return (dim.taps + dim.stride - 1) // dim.stride if dim.dilation == 1 else dim.taps


def transposed_source(dim: WindowDimension, at: Any, candidate: Any) -> tuple[Any, Any, Any]:
    """The tap and the input of a candidate, and whether their product lands on `at`."""
    padded_at = at + dim.pad_before
    if dim.dilation == 1:
        tap = padded_at % dim.stride + candidate * dim.stride
        place, hit = padded_at // dim.stride - candidate, tap < dim.taps
    else:
        tap, start = candidate, padded_at - candidate * dim.dilation
        place, hit = start // dim.stride, start % dim.stride < 1
    return tap, place, hit & (place >= 0) & (place < dim.extent)
