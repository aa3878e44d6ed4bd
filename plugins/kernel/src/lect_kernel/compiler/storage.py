"""Tensors over flat memory: where an element lies, and how its type has it stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

import lect
from lect import ElementType, Size, sizes
from lect_kernel.language import ops
from lect_kernel.language.emitter import Emitter
from lect_kernel.language.functions import fills_dtype
from lect_kernel.language.loops import shuffle
from lect_kernel.language.memory import Memory, scratch
from lect_kernel.language.scalar import Scalar, decoded, index, rounded, scalar

ALIGNMENT = 64
"""Of each slot of an arena, in bytes."""


def _raw_dtype(element: ElementType) -> np.dtype[Any]:
    """What targets load and store. They never see a bool, or a type that is not a carrier."""
    if element.kind == "b" or (element.carrier is not element and fills_dtype(element)):
        return np.dtype(f"uint{8 * element.dtype.itemsize}")
    return element.dtype if fills_dtype(element) else element.carrier.dtype


def byte_count(type: lect.ShapedType) -> Size:
    """The size of a buffer of that type."""
    return sizes.product(type.shape) * type.element_type.dtype.itemsize


def _first_lane(value: Scalar) -> Scalar:
    return shuffle([value], [0]) if value.lanes > 1 else value


@dataclass(frozen=True)
class Stored:
    """A row-major tensor in `flat`. A packed one takes just its type's bits for each element."""

    flat: Memory
    shape: Sequence[Size]
    element: ElementType
    is_packed: bool = False

    @classmethod
    def argument(cls, type: lect.ShapedType, is_constant: bool = False) -> Self:
        """A new argument of the kernel that is being traced."""
        emitter, element = Emitter.current(), type.element_type
        count, dtype = sizes.product(type.shape), _raw_dtype(element)
        is_packed = is_constant and not fills_dtype(element)
        if is_packed:
            count, dtype = (count * element.bits + 7) // 8, np.dtype(np.uint8)
        flat = emitter.block.add_argument(emitter.ir_context.foundation.tensor_type([count], dtype))
        return cls(Memory(flat), type.shape, element, is_packed)

    @classmethod
    def scratch(cls, shape: Sequence[Size], element: ElementType, shared: bool = False) -> Self:
        return cls(scratch([sizes.product(shape)], _raw_dtype(element), shared), shape, element)

    def flattened(self) -> Self:
        """The same elements along one axis, where an index is an offset."""
        return replace(self, shape=[sizes.product(self.shape)])

    def offset(self, key: Sequence[Size]) -> Size:
        return sizes.flat_index(key, self.shape)

    def read(self, key: Sequence[Size], mask: Scalar | None = None) -> Scalar:
        offset, element = self.offset(key), self.element
        if self.is_packed:
            return decoded(self._packed_bits(offset, mask), element)
        raw = self.flat.read([offset], mask)
        if element.kind == "b":
            return raw != 0
        if element.carrier is element or not fills_dtype(element):
            return raw
        value = decoded(raw, element)
        Emitter.current().known[ops.encode, value.value, element] = raw
        return value

    def write(self, key: Sequence[Size], value: Scalar, mask: Scalar | None = None) -> None:
        element = self.element
        value = scalar(value, element.carrier)
        if element.carrier is not element:
            value = element.encode(value) if fills_dtype(element) else rounded(value, element)
        offset = self.offset(key)
        if Emitter.current().lanes_of(offset) == 1:  # An axis of one element has only a first lane.
            value, mask = _first_lane(value), None if mask is None else _first_lane(mask)
        self.flat.write([offset], value, mask)

    def prefetch(self, key: Sequence[Size], level: int) -> None:
        offset = self.offset(key)
        self.flat.prefetch([offset * self.element.bits // 8 if self.is_packed else offset], level)

    def _packed_bits(self, offset: Size, mask: Scalar | None) -> Scalar:
        bits = self.element.bits
        wide = np.uint32 if bits <= 25 else np.uint64
        first, shift = offset * bits // 8, scalar(offset * bits % 8, wide)
        last_byte = self.flat.shape[0] - 1
        raw = self.flat.read([first], mask).astype(wide) >> shift
        for k in range(1, 1 if 8 % bits == 0 else (bits + 14) // 8):
            byte = self.flat.read([index(sizes.minimum(first + k, last_byte))], mask)
            raw |= byte.astype(wide) << (8 * k - shift)
        return (raw & ((1 << bits) - 1)).astype(np.min_scalar_type((1 << bits) - 1))
