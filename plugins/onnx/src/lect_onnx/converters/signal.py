"""Signal processing. The windows are functions, and need no converter."""

from __future__ import annotations

import numpy as np

import lect_nn_ops as nn
from lect import Tensor
from lect_onnx.converters.axes import around_axis, axis_mask, normalized
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.value import OnnxValue, sizes_of, sizes_tensor


@converter("DFT")
def dft(
    x: Tensor,
    length: OnnxValue | None,
    axis: OnnxValue | None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    node: NodeInfo,
) -> Tensor:
    def transformed(signal: Tensor, along: int) -> Tensor:
        extent = signal.shape[along]
        whole = 2 * (extent - 1) if inverse and onesided else extent
        (points,) = length.sizes() if length else [whole]
        return nn.dft(
            signal, length=points, axis=along, inverse=bool(inverse), onesided=bool(onesided)
        )

    if axis is None:
        return transformed(x, normalized(1 if node.opset < 20 else -2, x.ndim))
    if known := axis.integers():
        return transformed(x, normalized(known[0], x.ndim))
    y = transformed(x.reshape(*around_axis(x.shape, axis)[:2], -1, x.shape[-1]), 1)
    extents = nn.select(axis_mask(axis, x.ndim)[:-1], y.shape[1], sizes_tensor(x.shape[:-1]))
    return y.reshape(*sizes_of(extents), y.shape[-1])


@converter("STFT")
def stft(
    x: Tensor,
    step: OnnxValue,
    window: Tensor | None,
    length: OnnxValue | None,
    *,
    onesided: int = 1,
) -> Tensor:
    x = x[..., None] if x.ndim == 2 else x  # PyTorch has exported real signals so.
    (points,) = length.sizes() if length else [x.shape[1] if window is None else window.size]
    (hop,) = step.sizes()
    return nn.stft(x, window, length=points, step=hop, onesided=bool(onesided))


@converter("MelWeightMatrix")
def mel_weight_matrix(
    bands: OnnxValue,
    dft_length: OnnxValue,
    sample_rate: Tensor,
    lower_hertz: Tensor,
    upper_hertz: Tensor,
    *,
    output_datatype: int = 1,
    node: NodeInfo,
) -> Tensor:
    (count,), (points,) = bands.sizes(), dft_length.sizes()
    # The mel scale is a multiple of this logarithm, and the multiple cancels.
    low, high = (nn.log1p(f.astype(np.float64) / 700) for f in (lower_hertz, upper_hertz))
    mels = low + nn.iota(count=count + 2).astype(np.float64) * ((high - low) / (count + 2))
    corners = nn.floor(700 * nn.expm1(mels) * (points + 1) / sample_rate.astype(np.float64))
    left, peak, right = (nn.slice_(corners, starts=[k], shape=[count], steps=[1]) for k in range(3))
    bins = nn.iota(count=points // 2 + 1).astype(np.float64)[:, None]
    slope = nn.select(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    triangles = nn.select(bins == peak, 1, nn.maximum(slope, 0))
    return triangles.astype(node.element_type(output_datatype))
