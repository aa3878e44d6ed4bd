"""Memory as a loop kernel sees it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import lect
from lect import LectError, Size, Value
from lect_kernel.language import ops
from lect_kernel.language.emitter import Emitter, common_lanes
from lect_kernel.language.scalar import Scalar, as_size, scalar


class Memory:
    """A tensor to read or write by index. The indices are checked only with `check_bounds`.

    With `lanes(n)` in an index an access is a vector's, and `mask` picks the lanes that take part.
    """

    def __init__(self, value: Value[Any]) -> None:
        self.value = value
        self.shape: tuple[Size, ...] = value.type.shape
        self.element: lect.ElementType = value.type.element_type

    def read(self, key: Sequence[Any], mask: Scalar | None = None) -> Scalar:
        emitter, indices = Emitter.current(), self._indices(key)
        lanes = emitter.lanes_of(*indices)
        if mask is not None and mask.lanes > lanes:
            mask = fold("max", mask)
        operands, type = [self.value, *_mask_operand(mask)], emitter.type(self.element, lanes)
        op = emitter.emit(ops.read, operands, [type], {"indices": indices})
        emitter.locate(op)
        return Scalar(op.result, self.element)

    def read_bits(self, key: Sequence[Any], mask: Scalar | None = None) -> Scalar:
        """As `read`, but a narrow float comes as it is stored: an unsigned integer."""
        emitter, value = Emitter.current(), self.read(key, mask)
        type = emitter.type(emitter.element(f"uint{self.element.bits}"), value.lanes)
        return Scalar(emitter.pure(ops.encode, [value.value], type, element=self.element))

    def write(self, key: Sequence[Any], value: Any, mask: Scalar | None = None) -> None:
        emitter, indices = Emitter.current(), self._indices(key)
        stored = scalar(value, self.element)
        lanes = emitter.lanes_of(*indices)
        if common_lanes([lanes, stored.lanes, mask.lanes if mask is not None else 1]) != lanes:
            raise LectError("a vector can be written only at indices that have its lanes")
        operands = [self.value, stored.value, *_mask_operand(mask)]
        emitter.locate(emitter.emit(ops.write, operands, (), {"indices": indices}))

    def prefetch(self, key: Sequence[Any], level: int = 1) -> None:
        """Asks for an element in the cache of that level. It may lie past the end."""
        attributes = {"indices": self._indices(key), "level": level}
        Emitter.current().emit(ops.prefetch, [self.value], (), attributes)

    def __getitem__(self, key: Any) -> Scalar:
        return self.read(key if isinstance(key, tuple) else (key,))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.write(key if isinstance(key, tuple) else (key,), value)

    def _indices(self, key: Sequence[Any]) -> tuple[Size, ...]:
        if len(key) != len(self.shape):
            raise LectError(f"{self.value.type} has {len(self.shape)} indices, not {len(key)}")
        return tuple([as_size(part) for part in key])


def _mask_operand(mask: Scalar | None) -> list[Value]:
    return [] if mask is None or mask.literal else [mask.value]


def memory(tensor: lect.Tensor) -> Memory:
    """A tensor from outside a loop kernel, for reads with a mask and for prefetches."""
    return Memory(Emitter.current().capture(tensor))


def scratch(shape: Sequence[Size], dtype: Any, shared: bool = False) -> Memory:
    """Memory of the task's own, aligned for any vector. What it holds at first is not defined.

    Where a target runs tasks in blocks, those of one block can have it `shared`.
    """
    emitter = Emitter.current()
    type = emitter.ir_context.foundation.tensor_type(shape, dtype)
    return Memory(emitter.emit(ops.scratch, (), [type], {"shared": shared or None}).result)


def entropy() -> Scalar:
    """A uint64 that is new each time it runs, to seed a generator with. It is slow."""
    emitter = Emitter.current()
    element = emitter.element("uint64")
    return Scalar(emitter.emit(ops.entropy, (), [element]).result, element)


def fold(function: str, vector: Scalar) -> Scalar:
    """Combines the lanes of a vector with "add", "mul", "max" or "min"."""
    if vector.lanes == 1:
        return vector
    value = vector.emitter.pure(ops.fold, [vector.value], vector.element.carrier, function=function)
    return Scalar(value, vector.element)
