"""Resize, and Upsample before it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import LectError, Size, Tensor, sizes
from lect_onnx.converters.axes import normalized
from lect_onnx.importing.registry import converter
from lect_onnx.importing.value import OnnxValue, sizes_of, sizes_tensor

_LARGEST_DENOMINATOR = 4096


@converter("Upsample", "Resize")
def upsample(x: Tensor, scales: OnnxValue, *, mode: Any = "nearest") -> Tensor:
    """Before opset 11 coordinates were asymmetric, and shrinking rounded them up."""
    axes, shape, factors = _scaled(x, range(x.ndim), scales)
    mode = "linear" if mode == "bilinear" else mode
    known = scales.constant
    if known is None and mode == "nearest":
        for k, axis in reversed(list(enumerate(axes))):
            x = nn.gather(x, _nearest_before_11(x.shape[axis], shape[k], factors[k]), axis=axis)
        return x
    shrinks = [] if known is None else [axis for axis in axes if known.flat[axis] < 1]
    for k, axis in reversed(list(enumerate(axes))):
        x = nn.resize(
            x,
            None if factors is None else factors[k : k + 1],
            shape=[shape[k]],
            axes=[axis],
            mode=mode,
            coordinates="asymmetric",
            rounding="ceil" if axis in shrinks else "floor",
        )
    return x


def _nearest_before_11(old: Size, new: Size, scale: Tensor) -> Tensor:
    """The source of each element, where the direction of rounding is known only in a run."""
    at = nn.iota(count=new).astype(scale.dtype) / scale
    nearest = nn.select(scale < 1, nn.ceil(at), nn.floor(at))
    return nn.minimum(nearest.astype(np.int64), old - 1)


@converter("Resize", since=11)
def resize(
    x: Tensor,
    roi: OnnxValue | None,
    scales: OnnxValue | None,
    extents: OnnxValue | None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Any = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: Any = "nearest",
    nearest_mode: Any = "round_prefer_floor",
) -> Tensor:
    axes = [normalized(axis, x.ndim) for axis in axes or range(x.ndim)]
    crop = None
    if coordinate_transformation_mode == "tf_crop_and_resize":
        coordinate_transformation_mode = "align_corners"
        crop = roi.tensor if roi is not None and roi.size != 0 else None
    factors = None
    shape: Sequence[Size]
    if extents is not None and extents.size != 0:
        shape = extents.sizes()
        if keep_aspect_ratio_policy != "stretch":
            shape, factors = _proportional(x, axes, shape, keep_aspect_ratio_policy)
    elif scales is not None and scales.size != 0:
        axes, shape, factors = _scaled(x, axes, scales, drop_unchanged=crop is None)
    else:
        raise LectError("needs scales or sizes")
    return nn.resize(
        x,
        factors,
        crop,
        shape=shape,
        axes=axes,
        mode=mode,
        coordinates=coordinate_transformation_mode,
        rounding=nearest_mode,
        antialias=bool(antialias),
        exclude_outside=bool(exclude_outside),
        cubic_coefficient=cubic_coeff_a,
        fill=extrapolation_value,
    )


def _scaled(
    x: Tensor, axes: Sequence[int], scales: OnnxValue, drop_unchanged: bool = True
) -> tuple[Sequence[int], Sequence[Size], Any]:
    """The axes that change, their new sizes, and their scales unless the sizes imply them."""
    lect.require_equal(scales.size, len(axes), f"needs {len(axes)} scales")
    known = scales.constant
    if known is None:
        factors = scales.tensor.reshape(len(axes))
        spans = sizes_tensor([x.shape[axis] for axis in axes]).astype(factors.dtype) * factors
        shape = list(sizes_of(spans.astype(np.int64)))
        return axes, shape, _unless_same_shape(x, axes, shape, factors)
    if not np.all(np.isfinite(known) & (known > 0)):
        raise LectError(f"the scales must be positive, not {known}")
    ratios = {axis: _intended(scale) for axis, scale in zip(axes, known.flat, strict=True)}
    ratios = {axis: r for axis, r in ratios.items() if r != 1 or not drop_unchanged}
    parts = [(x.shape[axis] * r.numerator, r.denominator) for axis, r in ratios.items()]
    shape, exact = [span // denominator for span, denominator in parts], None
    if any(span % denominator != 0 for span, denominator in parts):
        exact = lect.constant([float(ratio) for ratio in ratios.values()], np.float64)
        if all(1 <= ratio < 2 for ratio in ratios.values()):
            exact = _unless_same_shape(x, list(ratios), shape, exact)
    return list(ratios), shape, exact


def _unless_same_shape(
    x: Tensor, axes: Sequence[int], shape: Sequence[Size], scales: Tensor
) -> Tensor:
    """ONNX Runtime copies its input when the scales are too near 1 to change any size."""
    changes = sizes_tensor(shape) != sizes_tensor([x.shape[axis] for axis in axes])
    return nn.select(nn.reduce_max(changes), scales, 1)


def _intended(scale: Any) -> Fraction:
    """The simple fraction that a float32 was rounded from: 0.7 of 10 elements is to be 7."""
    exact = Fraction(float(scale))
    simple = exact.limit_denominator(_LARGEST_DENOMINATOR)
    return simple if np.float32(simple) == scale else exact


def _proportional(
    x: Tensor, axes: Sequence[int], bounds: Sequence[Size], policy: str
) -> tuple[Sequence[Size], Any]:
    """The sizes and scales that keep the aspect ratio, within `bounds` or around them."""
    if policy not in ("not_larger", "not_smaller"):
        raise LectError(f"there is no keep_aspect_ratio_policy {policy!r}")
    old = [x.shape[axis] for axis in axes]
    pairs = list(zip(bounds, old, strict=True))
    pick, reduce = (
        (sizes.minimum, nn.reduce_min) if policy == "not_larger" else (sizes.maximum, nn.reduce_max)
    )
    shape = [
        functools.reduce(pick, [(2 * n * new + of) // (2 * of) for new, of in pairs]) for n in old
    ]
    scale = reduce(sizes_tensor(bounds).astype(np.float64) / sizes_tensor(old).astype(np.float64))
    return shape, nn.broadcast_to(scale, shape=[len(axes)])
