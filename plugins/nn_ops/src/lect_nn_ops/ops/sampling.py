"""Ops that read a tensor between its elements."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

import lect
from lect import LectError, Size, Tensor, sizes
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.indexing import gather, iota
from lect_nn_ops.shapes import common_element

Interpolation: TypeAlias = Literal["nearest", "linear", "cubic"]
Padding: TypeAlias = Literal["zeros", "border", "reflection"]

SUPPORT = {"linear": 1, "cubic": 2}
"""The distance from which a filter is zero."""


def filter_weight(distance: Any, mode: Interpolation, a: float = -0.75) -> Any:
    """The weight of an element: a triangle, or the cubic of Keys with the coefficient `a`."""
    d = abs(distance)
    if mode == "linear":
        return np.maximum(1 - d, 0)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    return np.where(d >= 2, 0, np.where(d > 1, a * (d - 1) * (d - 2) * (d - 2), near))


def interpolated_dtype(x: Tensor) -> np.dtype[Any]:
    """The float type that holds every value of x."""
    return np.promote_types(x.element_type.carrier.dtype, np.float32)


class _Tap(NamedTuple):
    """One neighbour along one axis. `inside` is None where padding always finds an element."""

    index: Any
    weight: Any
    inside: Any


@NnDialect.op
def sample(
    x: Tensor,
    *positions: Tensor,
    mode: Interpolation = "linear",
    padding: Padding = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """x of [batch, channels, ...] at fractional indices, one [batch, ...] for each further axis.

    A reflection turns at the outer elements' centres if `align_corners`, else at their edges.
    """
    element = common_element(x, kinds="biufc" if mode == "nearest" else "iuf")
    common_element(*positions, kinds="f")
    if len(positions) != x.ndim - 2 or not positions[0].ndim:
        raise LectError(f"needs positions for each axis of {x.type} after the second")
    batch, channels, *extents = x.shape
    lect.require_equal(batch, positions[0].shape[0], "needs positions for each item of the batch")
    source = (x if mode == "nearest" else x.astype(interpolated_dtype(x))).reshape(x.size)
    planes = iota(count=batch * channels).reshape(batch, channels, *[1] * (positions[0].ndim - 1))
    along_axes = [
        _taps(at[:, None].astype(interpolated_dtype(at)), extent, mode, padding, align_corners)
        for at, extent in zip(positions, extents, strict=True)
    ]

    def term(taps: tuple[_Tap, ...]) -> Any:
        flat = planes
        for tap, extent in zip(taps, extents, strict=True):
            flat = flat * extent + tap.index
        value: Any = gather(source, flat)
        if mode != "nearest":
            value = value * _product([tap.weight for tap in taps]).astype(value.dtype)
        if padding == "zeros":
            inside = functools.reduce(operator.and_, [tap.inside for tap in taps])
            value = np.where(inside, value, lect.constant(0, value.element_type))
        return value

    return functools.reduce(operator.add, map(term, itertools.product(*along_axes))).astype(element)  # type: ignore[no-any-return]


def _product(factors: list[Any]) -> Any:
    return math.prod(factors[1:], start=factors[0])


def _taps(
    at: Any, extent: Size, mode: Interpolation, padding: Padding, align_corners: bool
) -> list[_Tap]:
    if mode == "nearest":
        neighbours = [np.rint(at)]
    else:
        neighbours = [np.floor(at) + k for k in range(1 - SUPPORT[mode], 1 + SUPPORT[mode])]
    taps = []
    for neighbour in neighbours:
        index = neighbour.astype(np.int64)
        weight = None if mode == "nearest" else filter_weight(neighbour - at, mode)
        inside = (neighbour >= 0) & (index < extent) if padding == "zeros" else None
        if padding == "reflection":
            period = sizes.maximum(2 * (extent - int(align_corners)), 1)
            index = index % period
            index = np.minimum(index, period - int(not align_corners) - index)
        taps.append(_Tap(np.clip(index, 0, extent - 1), weight, inside))  # type: ignore[arg-type]
    return taps


@NnDialect.op
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Interpolation = "linear",
    padding: Padding = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """`sample` at the points of a grid [batch, ..., axes]: last axis first, from -1 to 1."""
    common_element(grid, kinds="f")
    extents = x.shape[2:]
    if grid.ndim < 2 or not extents:
        raise LectError(f"cannot sample {x.type} on the grid {grid.type}")
    lect.require_equal(grid.shape[-1], len(extents), f"needs points of {len(extents)} coordinates")
    positions = []
    for axis, extent in enumerate(extents):
        at = grid[..., len(extents) - 1 - axis].astype(interpolated_dtype(grid)) + 1
        positions.append(at / 2 * (extent - 1) if align_corners else (at * extent - 1) / 2)
    return sample(x, *positions, mode=mode, padding=padding, align_corners=align_corners)
