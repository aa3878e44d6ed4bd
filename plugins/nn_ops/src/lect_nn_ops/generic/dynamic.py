"""Kernels whose results have sizes that depend on data. Each counts first, and then writes."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div
from lect_nn_ops.ops import dynamic, elementwise, sorting, sums
from lect_nn_ops.ops.scan import scan
from lect_nn_ops.ops.scatter import scatter_elements
from lect_nn_ops.shapes import normalize_axis

_BLOCK = 1024  # The elements that one task of `nonzero` searches.


@lect.traced
def define_sizes(values: Tensor) -> Tensor:
    """The plan reads sizes only from int64."""
    return dynamic.define_sizes(elementwise.cast(values, to=np.int64))


def total_size(counts: Tensor) -> Size:
    """The sum of a vector of int64, as a new size."""
    total = kernel.compute([1], lambda _: kernel.sum(counts.size, lambda k: counts[k]))
    return dynamic.define_sizes(total).shape[0]


@lect.traced
def nonzero(x: Tensor) -> Tensor:
    """Each block of elements has its place in the result from the counts of those before it."""
    is_set = x if x.element_type.kind == "b" else x != np.zeros((), x.dtype)
    # Stored, since both kernels must find the same elements.
    flags, blocks = kx.materialize(is_set.reshape(x.size)), ceil_div(x.size, _BLOCK)

    def length(block: Scalar) -> Scalar:
        return kx.minimum(x.size - block * _BLOCK, _BLOCK)

    def count(result: kx.Memory, block: Scalar) -> None:
        found = kx.Variable(0, np.int32, lanes=16)
        for at, mask in kx.vectors(length(block), 16):
            found.value += kx.memory(flags).read([block * _BLOCK + at], mask).astype(np.int32)
        result[block] = kx.fold("add", found.value)

    tensor_type = x.ir_context.foundation.tensor_type
    counts = kx.launch(count, tensor_type([blocks], np.int64), tasks=[blocks], work=x.size // 8)
    starts, total = sums.cumsum(counts, axis=0, exclusive=True), total_size(counts)

    def write(result: kx.Memory, block: Scalar) -> None:
        places, found = kx.scratch([_BLOCK], np.int16), kx.Variable(0, np.int64)
        for at in kx.loop(length(block)):  # With no branch on the data.
            places[found.value] = at
            found.value += flags[block * _BLOCK + at]
        # Another thread may have changed the caller's array since it was counted.
        for k in kx.loop(counts[block]):
            place = block * _BLOCK + kx.where(k < found.value, places[k], 0).astype(np.int64)
            for axis, index in enumerate(kernel.unflatten(place, x.shape)):
                result[axis, starts[block] + k] = index

    return kx.launch(write, tensor_type([x.ndim, total], np.int64), tasks=[blocks], work=3 * x.size)


def _lexicographic_order(rows: Tensor) -> Tensor:
    """Stable sorts by each column, from the last."""
    count, width = rows.shape
    if width == 1:
        return sorting.argsort(rows[:, 0])

    def refine(order: Tensor, column: Tensor) -> tuple[Tensor, None]:
        return order[sorting.argsort(column[order])], None

    order: Tensor = scan(refine, kernel.compute([count], lambda k: k), rows.T, reverse=True)[0]
    return order


@lect.traced
def unique(x: Tensor, *, axis: int, sort: bool) -> tuple[Tensor, ...]:
    """Equal slices are neighbours once they are sorted, and the first of them comes first."""
    axis = normalize_axis(axis, x.ndim)
    slices = x.transpose([axis, *(other for other in range(x.ndim) if other != axis)])
    count = slices.shape[0]
    rows = slices.reshape(count, sizes.product(slices.shape[1:]))
    order = _lexicographic_order(rows)
    places = kernel.compute([count], lambda k: k)
    own, previous = rows[order], rows[order[np.maximum(places - 1, 0)]]
    differs = own != previous
    if x.ndim == 1 and x.element_type.kind == "f":  # As in NumPy, a vector has one NaN at most.
        differs &= ~(np.isnan(own) & np.isnan(previous))
    is_first = differs.any(axis=1) | (places == 0)
    starts = dynamic.nonzero(is_first)[0]
    ends = kernel.compute(starts.shape, lambda k: kernel.padded(starts, count)[k + 1])
    groups = sums.cumsum(is_first.astype(np.int64)) - 1
    firsts, inverse, counts = order[starts], scatter_elements(groups, order, groups), ends - starts
    if not sort:
        by_first = sorting.argsort(firsts)
        firsts, inverse, counts = (
            firsts[by_first],
            sorting.argsort(by_first)[inverse],
            counts[by_first],
        )
    return np.take(x, firsts, axis), firsts, inverse, counts


def _is_ordered(op: lect.Operation) -> bool:
    return bool(op.operands[0].type.element_type.is_ordered)


def _is_real(op: lect.Operation) -> bool:
    return bool(op.operands[0].type.element_type.kind != "c")


def _is_not_int64(op: lect.Operation) -> bool:
    element: Any = op.operands[0].type.element_type
    return element is not op.ir_context.foundation.element_type(np.int64)


KERNELS = [
    lect.Kernel(dynamic.define_sizes, define_sizes, when=_is_not_int64),
    lect.Kernel(dynamic.nonzero, nonzero, when=_is_real),
    lect.Kernel(dynamic.unique, unique, when=_is_ordered),
]
