"""Convolutions, and the padding that they share with pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import lect
import lect_nn_ops as nn
from lect import LectError, Size, Tensor, sizes
from lect_onnx.errors import UnsupportedError
from lect_onnx.importing.registry import converter
from lect_onnx.importing.value import OnnxValue


def padding(
    extents: Sequence[Size],
    kernel: Sequence[Size],
    auto_pad: str,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
) -> Sequence[Size] | None:
    """The pads of a window. The SAME modes give one result for each stride of the input."""
    if not _is_same(auto_pad):
        return None if auto_pad == "VALID" else pads
    totals = [
        sizes.maximum(((extent + stride - 1) // stride - 1) * stride + span - extent, 0)
        for extent, stride, span in spatial_axes(extents, kernel, strides, dilations)
    ]
    return _halved(totals, auto_pad)


def _is_same(auto_pad: str) -> bool:
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise LectError(f"there is no auto_pad {auto_pad!r}")
    return auto_pad.startswith("SAME")


def spatial_axes(
    extents: Sequence[Size],
    kernel: Sequence[Size],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
) -> list[tuple[Size, int, Size]]:
    """The extent, the stride and the span of the window, for each spatial axis."""
    ones = [1] * len(extents)
    rows = zip(extents, strides or ones, kernel, dilations or ones, strict=True)
    return [(extent, stride, (taps - 1) * gap + 1) for extent, stride, taps, gap in rows]


def _halved(totals: Sequence[Size], auto_pad: str) -> list[Size]:
    smaller = [total // 2 for total in totals]
    larger = [total - half for total, half in zip(totals, smaller, strict=True)]
    return smaller + larger if auto_pad == "SAME_UPPER" else larger + smaller


def _kernel(w: Tensor, kernel_shape: Sequence[int] | None) -> Sequence[Size]:
    message = f"the kernel_shape {kernel_shape} is not that of the weights, {list(w.shape)}"
    for stated, actual in zip(kernel_shape or w.shape[2:], w.shape[2:], strict=True):
        lect.require_equal(stated, actual, message)
    return w.shape[2:]


@converter("Conv")
def conv(x: Tensor, w: Tensor, bias: Tensor | None, **window: Any) -> Tensor:
    result: Tensor = nn.conv(x, w, bias, **conv_attributes(x, w, **window))
    return result


def conv_attributes(
    x: Tensor,
    w: Tensor,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    **unknown: Any,
) -> dict[str, Any]:
    for name in unknown:
        raise UnsupportedError(f"the attribute {name!r} is not supported")
    margins = padding(x.shape[2:], _kernel(w, kernel_shape), auto_pad, pads, strides, dilations)
    return {"strides": strides, "pads": margins, "dilations": dilations, "groups": group}


@converter("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    axes = spatial_axes(x.shape[2:], _kernel(w, kernel_shape), strides, dilations)
    crops: Sequence[Size] | None = None if auto_pad == "VALID" else pads
    extras: Sequence[Size] = output_padding or [0] * len(axes)
    if _is_same(auto_pad) or output_shape:
        wanted = output_shape[-len(axes) :] if output_shape else [n * step for n, step, _ in axes]
        excess = [
            (extent - 1) * stride + span + extra - length
            for (extent, stride, span), extra, length in zip(axes, extras, wanted, strict=True)
        ]
        crops = _halved([sizes.maximum(n, 0) for n in excess], auto_pad)
        # A result that is too short grows at its end, but only to a shape that is stated.
        if output_shape:
            extras = [extra + sizes.maximum(-n, 0) for extra, n in zip(extras, excess, strict=True)]
    return nn.conv_transpose(
        x,
        w,
        bias,
        strides=strides,
        pads=crops,
        dilations=dilations,
        groups=group,
        output_padding=extras,
    )


@converter("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    _kernel(w, kernel_shape)
    window = {"strides": strides, "pads": pads, "dilations": dilations}
    return nn.deform_conv(
        x, w, offset, bias, mask, groups=group, offset_groups=offset_group, **window
    )


@converter("Col2Im")
def col2im(
    columns: Tensor,
    image_shape: OnnxValue,
    block_shape: OnnxValue,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    window = {"strides": strides, "pads": pads, "dilations": dilations}
    return nn.col2im(columns, shape=image_shape.sizes(), kernel=block_shape.sizes(), **window)
