"""Ops that give a copy of a tensor with some elements changed.

Updates apply in row-major order, so that of several for one place the last stays, unless a
`reduction` combines them all with what was there. Indices are as for `gather`.
"""

from __future__ import annotations

from typing import Literal, TypeAlias

import lect
from lect import Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.indexing import index_depth, require_element_indices
from lect_nn_ops.shapes import common_element, normalize_axis, require_shape

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]

_KINDS = {"none": "biufc", "add": "iufc", "mul": "iufc", "max": "biuf", "min": "biuf"}


@NnDialect.op(traits=[lect.Pure])
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> lect.ShapedType:
    """x, with the updates written where `gather_elements` would read."""
    common_element(x, updates, kinds=_KINDS[reduction])
    require_element_indices(x, indices, normalize_axis(axis, x.ndim))
    require_shape(updates.shape, indices.shape, "the updates")
    return x.type


@NnDialect.op(traits=[lect.Pure])
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> lect.ShapedType:
    """x, with the updates written where `gather_nd` would read."""
    common_element(x, updates, kinds=_KINDS[reduction])
    slice_shape = x.shape[index_depth(indices, x.ndim) :]
    require_shape(updates.shape, [*indices.shape[:-1], *slice_shape], "the updates")
    return x.type
