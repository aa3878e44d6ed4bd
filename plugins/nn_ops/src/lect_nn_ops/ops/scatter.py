"""Ops that give a tensor with some elements changed: in place, where it is not needed again.

Updates apply in row-major order, so that of several for one place the last stays, unless a
`reduction` combines them all with what was there. Indices are as for `gather`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

import lect
from lect import Size, Tensor
from lect_kernel import experimental as kx
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.indexing import concat, index_depth, require_element_indices
from lect_nn_ops.ops.views import narrowed, slice_
from lect_nn_ops.shapes import common_element, normalize_axis, replaced, require_shape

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


@NnDialect.op
def update_slice(x: Tensor, update: Tensor, *, start: Size = 0, axis: int = 0) -> Tensor:
    """x, with `update` in place of as many of its elements from `start` along `axis`."""
    common_element(x, update)
    axis = normalize_axis(axis, x.ndim)
    count = update.shape[axis] if update.ndim == x.ndim else 1
    require_shape(update.shape, replaced(x.shape, axis, count), "the update")
    end, extent = start + count, x.shape[axis]
    for room in (start, extent - end):
        lect.require(room, f"{count} elements from {start} do not fit into {extent}")
    before, after = narrowed(x, axis, 0, start), narrowed(x, axis, end, extent - end)
    return concat(before, update, after, axis=axis)


@NnDialect.attach(concat)
class _GrowsInPlace(kx.Concatenation):
    @property
    def axis(self) -> int:
        return normalize_axis(
            self.subject.attribute("axis", 0), len(self.subject.result.type.shape)
        )

    def write(self, buffer: Tensor, part: Tensor, start: Size) -> Tensor:
        return update_slice(buffer, part, start=start, axis=self.axis)

    def prefix(self, buffer: Tensor, shape: Sequence[Size]) -> Tensor:
        return slice_(buffer, starts=[0] * len(shape), shape=shape, steps=[1] * len(shape))
