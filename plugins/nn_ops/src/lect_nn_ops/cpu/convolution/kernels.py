"""Which algorithm takes which convolution or pooling."""

from __future__ import annotations

from typing import Any

import lect
from lect import Tensor, sizes
from lect_kernel import experimental as kx
from lect_nn_ops.cpu.convolution import direct, sliding, transposed, winograd
from lect_nn_ops.ops import activations, channels_last, convolution, elementwise
from lect_nn_ops.ops.channels_last import to_first, to_last
from lect_nn_ops.ops.windows import window_dimensions

# With fewer channels a vector along them is mostly empty, so the input is best left as NCHW.
_MIN_CHANNELS = 8
# Each tap of a sliding window is written out in the code. Larger pools do well as formulas, but a
# larger depthwise convolution would fill one lane of each vector.
_MAX_POOLED_TAPS = 25
_MAX_DEPTHWISE_TAPS = 49


@lect.traced
def conv_channels_last(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    groups: int,
    input_layout: str,
    shuffle_groups: int,
    context: kx.LoweringContext,
    **geometry: Any,
) -> Tensor:
    machine, is_last = context.machine, input_layout == "NHWC"
    window = window_dimensions(to_first(x) if is_last else x, w.shape[2:], **geometry)
    is_plain = is_last and shuffle_groups == 1
    is_depthwise = groups > 1 and w.shape[:2] == (groups, 1)
    if is_plain and is_depthwise and int(sizes.product(w.shape[2:])) <= _MAX_DEPTHWISE_TAPS:
        sums = sliding.depthwise(machine, x, w, window)
    elif is_plain and groups == 1 and (side := winograd.best_side(machine, x, w, window)):
        sums = winograd.convolve(machine, x, w, window, side)
    else:
        sums = direct.convolve(machine, x, w, window, groups, is_last, shuffle_groups)
    return (sums if bias is None else sums + bias.astype(sums.dtype)).astype(x.element_type)


@lect.traced
def conv(x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    """For a convolution in the body of another op, where no pass sees it."""
    layout: Any = "NCHW" if prefers_nchw(w, attributes["groups"]) else "NHWC"
    source = x if layout == "NCHW" else to_last(x)
    return to_first(
        channels_last.conv_channels_last(source, w, bias, input_layout=layout, **attributes)
    )


@lect.traced
def conv_transpose(x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    return to_first(channels_last.conv_transpose_channels_last(to_last(x), w, bias, **attributes))


@lect.traced
def max_pool(
    x: Tensor, *, kernel: Any, ceil_mode: bool, context: kx.LoweringContext, **geometry: Any
) -> Tensor:
    window = window_dimensions(to_first(x), kernel, **geometry)
    return sliding.maxima(context.machine, x, window, ceil_mode).astype(x.element_type)


@lect.traced
def avg_pool(
    x: Tensor,
    *,
    kernel: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    context: kx.LoweringContext,
    **geometry: Any,
) -> Tensor:
    window = window_dimensions(to_first(x), kernel, **geometry)
    means = sliding.means(context.machine, x, window, ceil_mode, count_include_pad)
    return means.astype(x.element_type)


@lect.traced
def relu(x: Tensor) -> Tensor:
    """After a short sum it is a good part of the work, and x86 has no instruction for `maximum`."""
    return elementwise.select(x <= 0, 0, x)


def prefers_nchw(w: Tensor, groups: int) -> bool:
    return int(w.shape[1]) * groups < _MIN_CHANNELS


def has_known_filters(op: lect.Operation) -> bool:
    filters = op.operands[1].type
    is_known = all(isinstance(extent, int) and extent > 0 for extent in filters.shape)
    return is_known and filters.element_type.kind == "f"


def splits_into_phases(op: lect.Operation) -> bool:
    return has_known_filters(op) and transposed.suits(op)


def has_small_window(op: lect.Operation) -> bool:
    taps = sizes.product(op.attribute("kernel"))
    return isinstance(taps, int) and taps <= _MAX_POOLED_TAPS


KERNELS = [
    lect.Kernel(activations.relu, relu, when=lambda op: op.result.type.element_type.kind == "f"),
    lect.Kernel(convolution.conv, conv, when=has_known_filters),
    lect.Kernel(convolution.conv_transpose, conv_transpose, when=splits_into_phases),
    lect.Kernel(channels_last.conv_channels_last, conv_channels_last, when=has_known_filters),
    lect.Kernel(
        channels_last.conv_transpose_channels_last, transposed.convolve_any, when=splits_into_phases
    ),
    lect.Kernel(
        channels_last.conv_transpose_channels_last,
        transposed.convolve,
        when=lambda op: splits_into_phases(op) and transposed.has_finite_filters(op),
        priority=1,
    ),
    lect.Kernel(channels_last.max_pool_channels_last, max_pool, when=has_small_window),
    lect.Kernel(channels_last.avg_pool_channels_last, avg_pool, when=has_small_window),
]
