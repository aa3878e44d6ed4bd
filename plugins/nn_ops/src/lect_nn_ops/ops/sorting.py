"""Ops that order elements. Equal ones keep their order, and NaN counts as the largest."""

from __future__ import annotations

import numpy as np

import lect
from lect import Size, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.indexing import gather_elements
from lect_nn_ops.ops.views import narrowed
from lect_nn_ops.shapes import common_element, normalize_axis


@NnDialect.op(traits=[lect.Pure])
def argsort(x: Tensor, *, axis: int = -1, descending: bool = False) -> lect.ShapedType:
    """The int64 indices that sort x. Equal elements keep their order, and NaN is the largest."""
    common_element(x, kinds="biuf")
    if not x.element_type.is_ordered:
        raise lect.LectError(f"the values of {x.element_type} cannot be ordered; cast them first")
    normalize_axis(axis, x.ndim)
    return x.ir_context.foundation.tensor_type(x.shape, np.int64)


@NnDialect.op
def sort(x: Tensor, *, axis: int = -1, descending: bool = False) -> Tensor:
    """x in the order of `argsort`."""
    return gather_elements(x, argsort(x, axis=axis, descending=descending), axis=axis)


@NnDialect.op
def top_k(x: Tensor, *, k: Size, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The k largest or smallest elements, best first, and their int64 indices."""
    axis = normalize_axis(axis, x.ndim)
    lect.require(lect.sizes.minimum(k, x.shape[axis] - k), f"cannot take {k} of {x.shape[axis]}")
    indices = narrowed(argsort(x, axis=axis, descending=largest), axis, 0, k)
    return gather_elements(x, indices, axis=axis), indices
