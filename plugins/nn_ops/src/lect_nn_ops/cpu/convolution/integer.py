"""`conv_integer` on dot-product instructions, or in floats where each channel stands alone.

The loops take x as it is stored, padded with its zero point. That point times each filter's sum
comes off in the epilogue.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
from lect import Tensor, sizes
from lect_kernel import experimental as kx
from lect_kernel.contraction import MAX_SMALL_RHS, Dot, Tile
from lect_nn_ops.cpu.convolution import direct, sliding
from lect_nn_ops.ops.channels_last import to_first, to_last
from lect_nn_ops.ops.elementwise import elementwise
from lect_nn_ops.ops.integer_convolution import centred_filters, conv_integer
from lect_nn_ops.ops.padding import pad
from lect_nn_ops.ops.windows import WindowDimension, window_dimensions

_MAX_DEPTHWISE_TAPS = 49  # So many products of bytes stay below 2**22, where floats are exact.
_ROUNDER = np.float32(1.5 * 2**23)  # In a sum with it, the low bits are the integer.


def _kernel(largest: int) -> lect.traced:
    """For filters that are within `largest` of their zero points."""

    def convolve(
        x: Tensor,
        w: Tensor,
        x_zero: Tensor | None,
        w_zero: Tensor | None,
        *,
        groups: int,
        layout: str,
        context: kx.LoweringContext,
        **geometry: Any,
    ) -> Tensor:
        machine, filters = context.machine, centred_filters(w, w_zero)
        image = x if layout == "NHWC" else to_last(x)
        window = window_dimensions(to_first(image), w.shape[2:], **geometry)
        zero = lect.constant(0, x.element_type) if x_zero is None else x_zero.reshape(())
        taps = int(sizes.product(w.shape[2:]))
        if groups > 1 and w.shape[:2] == (groups, 1) and taps <= _MAX_DEPTHWISE_TAPS:
            sums, shift = _depthwise(machine, image, filters, window, zero), 0
        else:
            dot = Dot.for_bytes(machine, largest <= MAX_SMALL_RHS, is_rhs_wide=largest > 128)
            sums, shift = _dense(machine, dot, image, filters, window, zero, groups)
        by_filter = filters.reshape(w.shape[0], -1).sum(axis=1).astype(np.int32)
        y = sums - (zero.astype(np.int32) + shift) * by_filter
        return y if layout == "NHWC" else to_first(y)

    return lect.traced(convolve)


def _depthwise(
    machine: kx.Machine, x: Tensor, w: Tensor, window: Sequence[WindowDimension], zero: Tensor
) -> Tensor:
    sums = sliding.depthwise(machine, x, w.astype(np.float32), window, zero)
    return elementwise(
        lambda s: (s + _ROUNDER).view(np.int32) - _ROUNDER.view(np.int32), sums, dtype=np.int32
    )


def _dense(
    machine: kx.Machine,
    dot: Dot,
    x: Tensor,
    w: Tensor,
    window: Sequence[WindowDimension],
    zero: Tensor,
    groups: int,
) -> tuple[Tensor, int]:
    """The sums, and what was added to x to bring it into the instruction's range."""
    is_signed, takes = x.element_type.kind == "i", dot.lhs
    shift = (
        128
        if is_signed and takes == np.uint8
        else -128
        if not is_signed and takes == np.int8
        else 0
    )
    source = direct.padded(x, window, True, zero)
    source = (
        elementwise(lambda v: v.astype(np.int16) + shift, source, dtype=takes)
        if shift
        else source.astype(takes)
    )
    if spare := -int(w.shape[1]) % dot.depth:
        *places, _ = source.shape
        grouped = source.reshape(*places, groups, w.shape[1])
        source = pad(grouped, pads=[*[0] * (2 * grouped.ndim - 1), spare])
        source = source.reshape(*places, groups * (w.shape[1] + spare))
        w = pad(w, pads=[*[0] * (w.ndim + 1), spare, *[0] * (w.ndim - 2)])
    tile = Tile.tightest(machine, dot, int(w.shape[0]) // groups)
    return direct.convolve_padded(tile, source, w, window, groups), shift


def _is_within(largest: int) -> Any:
    def suits(op: lect.Operation) -> bool:
        _, w, _, zero = conv_integer.arguments(op, op.operands)
        if not all(isinstance(n, int) and n > 0 for n in w.type.shape):
            return False
        if largest > 128:
            return True
        if zero is None and w.type.element_type.kind == "i" and largest == 128:
            return True
        points = 0 if zero is None else zero.constant
        if w.constant is None or points is None:
            return False
        rows = w.constant.reshape(len(w.constant), -1)
        low, high = (
            np.ravel(ends).astype(int) - np.ravel(points) for ends in (rows.min(1), rows.max(1))
        )
        return bool(low.min() >= -largest and high.max() <= min(largest, 127))

    return suits


KERNELS = [
    lect.Kernel(conv_integer, _kernel(largest), when=_is_within(largest), priority=priority)
    for priority, largest in enumerate([255, 128, MAX_SMALL_RHS])
]
