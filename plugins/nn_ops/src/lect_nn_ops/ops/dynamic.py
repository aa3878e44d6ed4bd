"""Ops whose results have sizes that depend on data."""

from __future__ import annotations

import numpy as np

import lect
from lect import LectError, Tensor, sizes
from lect_kernel import experimental as kx
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.shapes import common_element, normalize_axis, replaced


# None of these is Pure: an op must stay ahead of those that use its sizes and not its results.
@NnDialect.op(traits=[kx.SizesLike])
def define_sizes(values: Tensor) -> lect.ShapedType:
    """Makes sizes of a vector of integers, as the shape `(*values, 0)` of an empty tensor."""
    common_element(values, kinds="iu")
    if values.ndim != 1 or not isinstance(values.size, int):
        raise LectError(f"needs a vector of known length, not {values.type}")
    shape = [sizes.fresh() for _ in range(values.size)]
    return values.ir_context.foundation.tensor_type([*shape, 0], np.bool_)


@NnDialect.op
def nonzero(x: Tensor) -> lect.ShapedType:
    """The int64 indices of the elements that are not zero: a row for each axis."""
    return x.ir_context.foundation.tensor_type([x.ndim, sizes.fresh()], np.int64)


@NnDialect.op
def unique(x: Tensor, *, axis: int = 0, sort: bool = True) -> tuple[lect.ShapedType, ...]:
    """The distinct slices along an axis, sorted or as they first occur.

    It also gives where each first occurs, which of them each slice of x is, and their counts.
    """
    common_element(x, kinds="biuf")
    axis, count = normalize_axis(axis, x.ndim), sizes.fresh()
    tensor = x.ir_context.foundation.tensor_type
    return (
        tensor(replaced(x.shape, axis, count), x.element_type),
        *(tensor([length], np.int64) for length in (count, x.shape[axis], count)),
    )
