"""Formulas: a tensor given by what each of its elements is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import lect
from lect import LectError, Size
from lect_kernel.language import ops
from lect_kernel.language.bounds import refuse_certain_errors
from lect_kernel.language.emitter import Emitter
from lect_kernel.language.functions import check_order
from lect_kernel.language.indices import loop_index
from lect_kernel.language.records import from_bytes
from lect_kernel.language.scalar import Scalar, element_of, index, is_within, scalar, size_of, where


def compute(shape: Sequence[Size], formula: Callable[..., Any], dtype: Any = None) -> lect.Tensor:
    """The tensor whose element at `(i, j, ...)` is `formula(i, j, ...)`.

    The formula reads other tensors by indexing them. An index that may be out of range is checked,
    and is an error unless `np.where` discards what was read. The element type is `dtype`, or else
    that of the formula's result.
    """
    return lect.with_lookup_tables(formula, lambda formula: _compute(shape, formula, dtype))


def _compute(shape: Sequence[Size], formula: Callable[..., Any], dtype: Any) -> lect.Tensor:
    emitter = Emitter(lect.Builder.current().ir_context, checks_indices=True)
    with emitter:
        result = scalar(formula(*element_indices(shape)))
        element = result.element if dtype is None else emitter.element(dtype)
        if result.element is not element:
            result = result.astype(element)
        emitter.give(result.value)
    region = lect.Region([emitter.block])
    refuse_certain_errors(emitter.block, shape)
    if emitter.record:
        record, byte = emitter.record
        if element is not record or byte.index != loop_index(len(shape)):
            raise LectError(f"a formula can only move {record}; decode it first")
        shape = [*shape, record.dtype.itemsize]
        data = ops.compute(*emitter.captured, shape=shape, element=record.carrier, formula=region)
        return from_bytes(data, element=record)  # type: ignore[no-any-return]
    return ops.compute(*emitter.captured, shape=shape, element=element, formula=region)  # type: ignore[no-any-return]


def element_indices(shape: Sequence[Size]) -> list[Scalar]:
    """Binds the first indices of a formula, which are those of its element."""
    symbols = [Emitter.current().symbol(extent) for extent in shape]
    return [index(0 if n == 1 else s) for s, n in zip(symbols, shape, strict=True)]


Extents = Size | Scalar | Sequence[Size]


def reduce(function: str, extents: Extents, term: Callable[..., Any]) -> Scalar:
    emitter = Emitter.current()
    if not isinstance(extents, Sequence):
        extents = [extents]  # type: ignore[list-item]
    if not extents:
        return scalar(term())
    extent, inner = size_of(extents[0]), extents[1:]
    if extent is None:
        raise LectError(f"the extent of a reduction must be a size, not {extents[0]!r}")
    symbol = emitter.symbol(extent)
    with emitter.region() as region:
        value = reduce(function, inner, lambda *rest: term(index(symbol), *rest))
        if value.element.kind == "b" and function in ("add", "mul"):
            value = value.astype("int64")
        check_order(function, value.element)
        emitter.give(value.value)
    attributes = {"function": function, "symbol": str(symbol), "extent": extent}
    op = emitter.emit(ops.reduce, (), [value.element.carrier], attributes, [region])
    result = Scalar(op.result)
    if function in ("max", "min"):  # Of nothing, they give a limit of the carrier's.
        result = value.element.saturate(result)
    return Scalar(result.value, value.element)


def sum(extents: Extents, term: Callable[..., Any]) -> Scalar:
    """The sum of `term(k)` for `k` below an extent, or of `term(k, l, ...)` for several."""
    return reduce("add", extents, term)


def prod(extents: Extents, term: Callable[..., Any]) -> Scalar:
    """The product of the terms, as `sum` takes them."""
    return reduce("mul", extents, term)


def max(extents: Extents, term: Callable[..., Any]) -> Scalar:
    """The largest of terms like those of `sum`, or NaN if one is. Of bools, whether any holds."""
    return reduce("max", extents, term)


def min(extents: Extents, term: Callable[..., Any]) -> Scalar:
    """The smallest of terms like those of `sum`, or NaN if one is. Of bools, whether all hold."""
    return reduce("min", extents, term)


@dataclass(frozen=True)
class padded:
    """`padded(x, fill)[i, j]` is `x[i, j]` inside `x`, and `fill` everywhere else."""

    tensor: lect.Tensor
    fill: Any = 0

    def __getitem__(self, key: Any) -> Scalar:
        key = key if isinstance(key, tuple) else (key,)
        value, inside = element_of(self.tensor, key, checked=False), scalar(True)
        for position, extent in zip(key, self.tensor.shape, strict=True):
            inside &= is_within(position, extent)
        return where(inside, value, scalar(self.fill, value.element))


def element(tensor: lect.Tensor, indices: Sequence[Any]) -> Scalar:
    """`tensor[indices]` in a formula, also where no index is the formula's, as at rank 0."""
    return element_of(tensor, indices)
