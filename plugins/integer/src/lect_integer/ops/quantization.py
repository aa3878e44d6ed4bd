"""Real numbers as integers: `x = (q - zero_point) * scale`.

`dequantize` is one formula, so that a look-up in its result decodes only the rows that it reads.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import ElementType, ElementTypeLike, LectError, Tensor
from lect_integer.dialect import IntegerDialect
from lect_integer.types import common_integer, limits, require_integer
from lect_kernel import Scalar

_WIDEST = 32


@IntegerDialect.op
def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    to: ElementTypeLike,
    axis: int | None = None,
    group: int | None = None,
) -> Tensor:
    """`x / scale`, rounded to even, plus the zero point, and saturated. NaN gives 0.

    The scale and the zero point broadcast to x. With `axis` they are vectors along it instead.
    With `group` too they have the rank of x, and each serves that many neighbours along `axis`.
    """
    _check_types(require_integer(to, ordered=True), scale, zero_point)
    if x.element_type is not scale.element_type:
        raise LectError(f"the scale must be of {x.element_type}, not {scale.element_type}")
    scale_at, zero_at = (_reader(each, x, axis, group) for each in (scale, zero_point))
    exact = np.float32 if to.bits <= 16 and x.dtype != np.float64 else np.float64

    def element(*at: Scalar) -> Any:
        ratio = (kernel.element(x, at) / scale_at(*at)).astype(x.element_type)
        return _saturated(np.rint(ratio).astype(exact) + zero_at(*at).astype(exact), to)

    return kernel.compute(x.shape, element, to)


def _saturated(whole: Any, to: ElementType) -> Any:
    """What a cast does to a whole number, in a third of the instructions."""
    low, high = limits(to)
    value = np.where(whole == whole, whole, 0) if low else whole
    value = np.where(value > low, value, low)
    value = np.where(value < high, value, high)
    # In this sum the last bit is worth 1, so the low bits are the integer.
    return (value + 1.5 * 2.0 ** np.finfo(whole.dtype).nmant).view(f"i{whole.dtype.itemsize}")


@IntegerDialect.op
def dequantize(
    q: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int | None = None,
    group: int | None = None,
) -> Tensor:
    """`(q - zero_point) * scale`, in the scale's type. The rest is as for `quantize`."""
    _check_types(common_integer(q, ordered=True), scale, zero_point)
    scale_at, zero_at = (_reader(each, q, axis, group) for each in (scale, zero_point))
    exact = np.int32 if q.element_type.bits < 32 else np.int64

    def element(*at: Scalar) -> Scalar:
        level = kernel.element(q, at).astype(exact) - zero_at(*at).astype(exact)
        return level.astype(scale.element_type.carrier) * scale_at(*at)

    return kernel.compute(q.shape, element, scale.element_type)


@IntegerDialect.op
def value_range(x: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest of zero and all the floats x, which a scale for x must span."""
    if x.element_type.kind != "f":
        raise LectError(f"takes floats, not {x.element_type}")
    return nn.minimum(nn.reduce_min(x), 0.0), nn.maximum(nn.reduce_max(x), 0.0)


def _check_types(element: ElementType, scale: Tensor, zero_point: Tensor | None) -> None:
    if element.bits > _WIDEST:
        raise LectError(f"quantised values have at most {_WIDEST} bits, unlike {element}")
    if scale.element_type.kind != "f":
        raise LectError(f"the scale must be of floats, not {scale.element_type}")
    if zero_point is not None and zero_point.element_type is not element:
        raise LectError(f"the zero point must be of {element}, not {zero_point.element_type}")


@quantize.normalizer
@dequantize.normalizer
def _axis_from_the_front(x: Tensor, *others: Any, axis: int | None, **rest: Any) -> dict[str, Any]:
    return {"axis": axis + x.ndim} if axis is not None and -x.ndim <= axis < 0 else {}


def _reader(
    parameter: Tensor | None, x: Tensor, axis: int | None, group: int | None
) -> Callable[..., Scalar]:
    """From the indices of an element of x to its scale or zero point."""
    if parameter is None:
        return lambda *at: kernel.scalar(0)
    axes, steps = _served_axes(parameter, x, axis, group), [1] * x.ndim
    message = (
        f"cannot broadcast a scale or zero point of {list(parameter.shape)} to {list(x.shape)}"
    )
    if axis is not None and group is not None:
        steps[axis] = group
        count = (x.shape[axis] + group - 1) // group
        message += (
            f": groups of {group} along axis {axis} need that rank, with {count} on that axis"
        )
        lect.require(parameter.ndim - x.ndim, message)
        lect.require_equal(parameter.shape[axis], count, message)
    lect.require(x.ndim - parameter.ndim, message)
    served = list(zip(parameter.shape, axes, strict=True))
    for extent, k in served:
        if extent != 1 and steps[k] == 1:
            lect.require_equal(extent, x.shape[k], message)
    return lambda *at: kernel.element(
        parameter, [0 if extent == 1 else at[k] // steps[k] for extent, k in served]
    )


def _served_axes(parameter: Tensor, x: Tensor, axis: int | None, group: int | None) -> list[int]:
    """The axis of x for each axis of a parameter."""
    if axis is None and group is not None:
        raise LectError("a group needs an axis")
    if axis is not None and not -x.ndim <= axis < x.ndim:
        raise LectError(f"there is no axis {axis} at rank {x.ndim}")
    if group is not None and group < 1:
        raise LectError(f"a group has at least one element, not {group}")
    if axis is None or group is not None:
        return list(range(x.ndim - parameter.ndim, x.ndim))
    if parameter.ndim != 1:
        raise LectError(f"by channel, scales and zero points are vectors, not {parameter.type}")
    return [axis]
