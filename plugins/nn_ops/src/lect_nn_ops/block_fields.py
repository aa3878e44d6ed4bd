"""The `block` that `BlockType.decode` gets: the fields of a layout, read from its bytes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

import lect
import lect_kernel as kernel
from lect import LectError, Location
from lect_kernel import experimental as kx

ByteReader: TypeAlias = Callable[[kernel.Scalar], kernel.Scalar]
"""Gives the u8 at an offset in one block."""


class FieldRead(NamedTuple):
    field: str
    location: Location


@dataclass(frozen=True, eq=False)
class Fields(NDArrayOperatorsMixin):
    """A record or an array at `offset`, which is indexed as NumPy's are, down to a scalar.

    With `reads`, each index is checked against its own field, and each load is noted there.
    Without, only an index from data is: the others have been tried for every value of a block.
    """

    dtype: np.dtype[Any]
    read_byte: ByteReader
    reads: dict[lect.Operation | None, FieldRead] | None = None
    offset: Any = 0
    inside: Any = True
    name: str = "the block"

    def __getitem__(self, key: Any) -> Any:
        found = self
        for part in key if isinstance(key, tuple) else (key,):
            found = found._item(part) if found.dtype.shape else found._field(part)
        return found if found.dtype.shape or found.dtype.names else found._scalar()

    def __array_ufunc__(self, *arguments: Any, **keywords: Any) -> Any:
        raise LectError(f"decode gives one value, so it must index {self.name} down to a number")

    astype = view = __array__ = __iter__ = __array_ufunc__

    def _field(self, name: Any) -> Fields:
        if self.dtype.fields is None:
            raise LectError(f"too many indices for {self.name}")
        if not isinstance(name, str) or name not in self.dtype.fields:
            raise LectError(f"{self.name} has the fields {list(self.dtype.fields)}, not {name!r}")
        dtype, offset, *_ = self.dtype.fields[name]
        shown = f"the field {name!r}" + (f" of shape {list(dtype.shape)}" if dtype.shape else "")
        return replace(self, dtype=dtype, offset=self.offset + offset, name=shown)

    def _item(self, position: Any) -> Fields:
        extent, *rest = self.dtype.shape
        if isinstance(position, (int, np.integer)):
            position = int(position) + extent * (int(position) < 0)
        elif not isinstance(position, kernel.Scalar) or position.element.kind not in "iu":
            raise LectError(f"{self.name} is indexed by integers, not by {position!r}")
        position, inside = kernel.scalar(position), self.inside
        if position.size is None:
            position = position.astype(np.int64)
        if position.size is None or self.reads is not None:
            inside = (position >= 0) & (position < extent) & inside
        dtype = np.dtype((self.dtype.base, tuple(rest)))
        offset = self.offset + position * dtype.itemsize
        return replace(self, dtype=dtype, offset=offset, inside=inside)

    def _scalar(self) -> kernel.Scalar:
        word = np.dtype(f"u{self.dtype.itemsize}")
        bits = self._byte(0).astype(word)
        for k in range(1, word.itemsize):
            bits |= self._byte(k).astype(word) << 8 * k
        return bits.view(self.dtype)

    def _byte(self, k: int) -> kernel.Scalar:
        offset = kernel.scalar(self.offset + k)
        # The load is checked against the whole block, so -1 makes it fail.
        byte = self.read_byte(offset if self.inside is True else kx.where(self.inside, offset, -1))
        if self.reads is not None:
            self.reads.setdefault(byte.value.op, FieldRead(self.name, caller_outside(globals())))
        return byte


def caller_outside(scope: dict[str, Any]) -> Location:
    """The line that called into the module with these globals."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals is scope:
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


def check_layout(layout: Any, ctx: lect.IrContext) -> None:
    if not isinstance(layout, np.dtype) or not layout.fields or not layout.itemsize:
        example = 'np.dtype([("scale", "<f2"), ("codes", "u1", 16)])'
        raise LectError(f"its `layout` must be a dtype with fields, like {example}, not {layout!r}")
    end = 0
    for name, (dtype, offset, *_) in layout.fields.items():
        if offset != end:
            raise LectError(f"its `layout` has a gap or an overlap before the field {name!r}")
        end += dtype.itemsize
        if dtype.base.fields:
            check_layout(dtype.base, ctx)
        elif not _is_number(dtype.base, ctx):
            wanted = "little-endian integers or floats"
            raise LectError(f"the field {name!r} of its `layout` holds {dtype.base}, not {wanted}")
    if end != layout.itemsize:
        raise LectError("its `layout` ends in padding; give that a field")


def _is_number(dtype: np.dtype[Any], ctx: lect.IrContext) -> bool:
    try:
        element = ctx.foundation.element_type(dtype)
    except LectError:
        return False
    return dtype.isnative and element.kind in "iuf" and element.bits == 8 * dtype.itemsize
