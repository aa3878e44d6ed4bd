"""Real numbers as integers: `x = (q - zero_point) * scale`."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import ElementType, LectError, Tensor
from lect_integer.dialect import IntegerDialect
from lect_integer.types import common_integer, limits, require_integer

_WIDEST = 32


@IntegerDialect.op
def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    to: ElementType,
    axis: int | None = None,
    group: int | None = None,
) -> Tensor:
    """`x / scale`, rounded to even, plus the zero point, and saturated. NaN gives 0.

    The scale and the zero point broadcast to x. With `axis` they are vectors along it instead.
    With `group` too they have the rank of x, and each serves that many neighbours along `axis`.
    """
    _check_types(require_integer(to, ordered=True), scale, zero_point)
    exact = np.float32 if to.bits <= 16 and x.dtype != np.float64 else np.float64
    levels = nn.rint(nn.divide(x, expand(scale, x, axis=axis, group=group))).astype(exact)
    if zero_point is not None:
        levels = levels + expand(zero_point, x, axis=axis, group=group).astype(exact)
    return np.clip(levels, *limits(to)).astype(to)  # type: ignore[no-any-return]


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
    element = common_integer(q, ordered=True)
    _check_types(element, scale, zero_point)
    exact: Any = np.int32 if element.bits < 32 else np.int64
    levels, real = q.astype(exact), scale.element_type.carrier
    if zero_point is not None:
        levels = levels - expand(zero_point, q, axis=axis, group=group).astype(exact)
    step = expand(scale, q, axis=axis, group=group).astype(real)
    return (levels.astype(real) * step).astype(scale.element_type)  # type: ignore[no-any-return]


def _check_types(element: ElementType, scale: Tensor, zero_point: Tensor | None) -> None:
    if element.bits > _WIDEST:
        raise LectError(f"quantised values have at most {_WIDEST} bits, unlike {element}")
    if scale.element_type.kind != "f":
        raise LectError(f"the scale must be of floats, not {scale.element_type}")
    if zero_point is not None and zero_point.element_type is not element:
        raise LectError(f"the zero point must be of {element}, not {zero_point.element_type}")


@IntegerDialect.op
def expand(
    parameter: Tensor, like: Tensor, *, axis: int | None = None, group: int | None = None
) -> Tensor:
    """The scale or zero point of each element of `like`, by the rules of `quantize`."""
    if axis is None:
        if group is not None:
            raise LectError("a group needs an axis")
    elif not -like.ndim <= axis < like.ndim:
        raise LectError(f"there is no axis {axis} at rank {like.ndim}")
    elif group is not None:
        parameter = _ungrouped(parameter, like, axis % like.ndim, group)
    elif parameter.ndim != 1:
        raise LectError(f"by channel, scales and zero points are vectors, not {parameter.type}")
    else:
        parameter = parameter.reshape(parameter.size, *[1] * (like.ndim - 1 - axis % like.ndim))
    return nn.broadcast_to(parameter, shape=like.shape)  # type: ignore[no-any-return]


def _ungrouped(parameter: Tensor, like: Tensor, axis: int, group: int) -> Any:
    if group < 1:
        raise LectError(f"a group has at least one element, not {group}")
    count = (like.shape[axis] + group - 1) // group
    message = (
        f"{list(like.shape)} in groups of {group} along axis {axis} needs scales and zero points "
        f"of that rank with {count} on that axis, not {list(parameter.shape)}"
    )
    if parameter.ndim != like.ndim:
        raise LectError(message)
    lect.require_equal(parameter.shape[axis], count, message)
    return np.repeat(parameter, group, axis)[(*[slice(None)] * axis, slice(like.shape[axis]))]
