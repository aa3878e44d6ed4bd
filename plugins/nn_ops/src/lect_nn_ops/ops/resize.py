"""Resizing, one axis at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

import lect
from lect import LectError, Size, Tensor, sizes
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.indexing import gather, iota
from lect_nn_ops.ops.sampling import SUPPORT, Interpolation, filter_weight, interpolated_dtype
from lect_nn_ops.shapes import common_element, normalize_axes, replaced

Coordinates: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_GRAIN = 2.0**28  # Positions snap to this fraction, so that 3 / 0.6 is 5 for every rounding.

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@NnDialect.op
def resize(
    x: Tensor,
    scales: Tensor | None = None,
    crop: Tensor | None = None,
    *,
    shape: Sequence[Size],
    axes: Sequence[int] | None = None,
    mode: Interpolation = "nearest",
    coordinates: Coordinates = "half_pixel",
    rounding: Rounding = "round_prefer_floor",
    antialias: bool = False,
    exclude_outside: bool = False,
    cubic_coefficient: float = -0.75,
    fill: float = 0.0,
) -> Tensor:
    """x with the sizes `shape` along `axes`, which are the last ones by default. As in ONNX.

    `scales` gives the factor for each of them where it is not the ratio of the sizes. `crop` holds
    their starts, then their ends, from 0 to 1: it takes the place of `coordinates`, and what falls
    outside x is `fill`.
    """
    element = common_element(x, kinds="biufc" if mode == "nearest" else "iuf")
    count = len(shape)
    axes = normalize_axes(range(-count, 0) if axes is None else axes, x.ndim)
    lect.require_equal(len(axes), count, f"needs a size for each of the axes {list(axes)}")
    for name, operand, length in (("scales", scales, count), ("crop bounds", crop, 2 * count)):
        if operand is not None and operand.shape != (length,):
            raise LectError(f"needs {length} {name}, not {operand.type}")

    y: Any = x if mode == "nearest" else x.astype(interpolated_dtype(x))
    outside: Any = None
    # The last axis needs single loads where the others move rows, so it goes while x is smallest.
    for k in sorted(range(count), key=lambda k: -axes[k]):
        axis, old, new = axes[k], x.shape[axes[k]], shape[k]
        if scales is None and crop is None:
            if old == new:
                continue
            if mode == "nearest" and _only_repeats(old, new, coordinates, rounding):
                y = _repeat(y, axis, new // old)
                continue
        span = _real(new) if scales is None else scales[k].astype(np.float64) * old
        if crop is None:
            # Ties go as in the scale's own precision: 3 / 0.6 is 5 in f32, and less in f64.
            is_f32 = mode == "nearest" and scales is not None and scales.dtype == np.float32
            at = _source_positions(
                old, new, span, coordinates, np.float32 if is_f32 else np.float64
            )
        else:
            at = _crop_positions(old, new, crop[k], crop[count + k])
            beyond = _along((at < 0) | (at > old - 1), axis, x.ndim)
            outside = beyond if outside is None else outside | beyond
        if mode == "nearest":
            nearest = _ROUNDINGS[rounding](np.rint(at * _GRAIN) / _GRAIN)
            y = gather(y, _clamped(nearest, old), axis=axis)
            continue
        radius: Size = SUPPORT[mode]
        filter_scale: Any = 1.0
        if antialias:
            # `new` is within a half of `span`, which bounds the radius without knowing the scale.
            radius = sizes.maximum(radius, 2 * radius * old // sizes.maximum(2 * new - 1, 1) + 1)
            filter_scale = np.minimum(span / old, 1.0)
        taps = np.floor(at) + (iota(count=2 * radius) + 1 - radius)[:, None]
        weights = filter_weight((taps - at) * filter_scale, mode, cubic_coefficient)
        if exclude_outside:
            weights = np.where((taps < 0) | (taps > old - 1), 0, weights)
        if exclude_outside or antialias:
            weights = weights / weights.sum(axis=0)
        weights = _along(weights.astype(y.dtype), axis, x.ndim)
        terms = gather(y, _clamped(taps, old), axis=axis) * weights
        y = np.where(weights == 0, 0, terms).sum(axis=axis)
    if outside is not None:
        y = np.where(outside, lect.constant(fill).astype(y.element_type), y)
    if element.kind in "iu" and mode != "nearest":
        y = np.rint(y)
    return y.astype(element)  # type: ignore[no-any-return]


def _real(size: Size) -> Tensor:
    return lect.constant(size, np.float64)


def _along(values: Any, axis: int, rank: int) -> Any:
    """`values`, with its last axis where `axis` is among `rank` of them."""
    return values.reshape(*values.shape, *[1] * (rank - 1 - axis))


def _clamped(positions: Any, extent: Size) -> Any:
    return np.clip(positions.astype(np.int64), 0, extent - 1)  # type: ignore[arg-type]


def _source_positions(
    old: Size, new: Size, span: Tensor, coordinates: Coordinates, precision: Any
) -> Any:
    """Where each new element lies among the old ones, which together cover `span` new ones."""
    i = iota(count=new).astype(np.float64)

    def unscaled(at: Any) -> Any:
        return (at * old / span).astype(precision).astype(np.float64)

    if coordinates == "align_corners":
        return i * (old - 1) / sizes.maximum(new - 1, 1)
    if coordinates == "asymmetric":
        return unscaled(i)
    if coordinates == "tf_half_pixel_for_nn":  # An axis with a scale of 1 is left as it is.
        return np.where(span == _real(old), i, unscaled(i + 0.5))
    if coordinates == "half_pixel_symmetric":
        i = i + (span - new) / 2
    centred = unscaled(i + 0.5) - 0.5
    return np.where(_real(new) > 1, centred, 0) if coordinates == "pytorch_half_pixel" else centred


def _crop_positions(old: Size, new: Size, start: Tensor, end: Tensor) -> Any:
    start, end = start.astype(np.float64), end.astype(np.float64)
    steps = np.where(_real(new) > 1, iota(count=new).astype(np.float64), 0.5)
    return steps * (end - start) * (old - 1) / sizes.maximum(new - 1, 1) + start * (old - 1)


def _only_repeats(old: Size, new: Size, coordinates: Coordinates, rounding: Rounding) -> bool:
    """Whether the nearest element to `i` is always `i // factor`, for a whole factor."""
    factor = new // old if old != 0 else None
    if not isinstance(factor, int) or factor * old != new:
        return False
    if coordinates in ("asymmetric", "tf_half_pixel_for_nn"):
        return rounding == "floor"
    return coordinates != "align_corners" and rounding.startswith("round")


def _repeat(x: Any, axis: int, factor: Size) -> Any:
    extent = x.shape[axis]
    column = x.reshape(replaced(x.shape, axis, extent, 1))
    copies = np.broadcast_to(column, replaced(x.shape, axis, extent, factor))
    return copies.reshape(replaced(x.shape, axis, extent * factor))
