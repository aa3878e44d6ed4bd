"""The state of the kernel that is being traced."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import lect
from lect import ElementType, LectError, Size, Value, sizes
from lect.sizes import Index
from lect_kernel.language.bounds import access_location
from lect_kernel.language.indices import lane_index, loop_index
from lect_kernel.language.ops import LanesType

_current: ContextVar[Emitter | None] = ContextVar("emitter", default=None)
_NOWHERE = lect.Location()


class Emitter:
    """Builds the block of one kernel, inside `with emitter:`.

    It leaves `lect.Builder.current()` alone, so that ops on whole tensors still go outside.
    """

    def __init__(self, ctx: lect.IrContext, checks_indices: bool = False) -> None:
        self.ir_context = ctx
        self.checks_indices = checks_indices
        self.block = lect.Block()
        self.captured: dict[Value, Value] = {}
        """The argument of the block that stands for each tensor from outside."""
        self.known: dict[Hashable, Any] = {}
        """What has been computed in the scopes that are open, so that it is computed once."""
        self.record: tuple[ElementType, lect.Dim] | None = None
        """The type of the records that a formula moves, and the index of their bytes."""
        self.is_source = checks_indices
        """Whether an author's code is being traced, and not the compiler's."""
        self._names: dict[Value, str] = {}
        self._builder = lect.Builder(ctx, self.block, location=_NOWHERE)
        self._lanes: dict[Index, int] = {}
        self._symbols = 0
        self._vector_types: dict[tuple[int, ElementType], LanesType] = {}
        self._arrays: dict[tuple[Size | None, ...], lect.Attribute] = {}

    @staticmethod
    def current() -> Emitter:
        emitter = _current.get()
        if emitter is None:
            raise LectError("this works only inside a formula or a loop kernel")
        return emitter

    @property
    def is_suspended(self) -> bool:
        """Whether another kernel is being traced, whose indices have the same names."""
        return _current.get() not in (self, None)

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)

    def element(self, dtype: Any) -> ElementType:
        return self.ir_context.foundation.element_type(dtype)

    def type(self, element: ElementType, lanes: int) -> lect.Type:
        carrier = element.carrier
        if lanes == 1:
            return carrier
        if (key := (lanes, carrier)) not in self._vector_types:
            self._vector_types[key] = LanesType.get(self.ir_context, lanes, carrier)
        return self._vector_types[key]

    def symbol(self, below: Size | None, lanes: int = 1) -> lect.Dim:
        name = loop_index(self._symbols)
        self._symbols += 1
        if lanes > 1:
            self._lanes[name] = lanes
        return sizes.symbol(name, below)

    def lane(self, count: int) -> lect.Dim:
        """The index that is 0, 1, 2, ... across the lanes of a vector."""
        self._lanes[lane_index(count)] = count
        return sizes.symbol(lane_index(count), count)

    def byte_of(self, record: ElementType) -> lect.Dim:
        """A formula that moves records runs over their bytes too, as one more axis."""
        if self.record is None and self.checks_indices:
            self.record = record, self.symbol(record.dtype.itemsize)
        if self.record is None or self.record[0] is not record:
            raise LectError(f"this kernel can read {record} only through `as_bytes`")
        return self.record[1]

    def lanes_of(self, *indices: Size) -> int:
        lanes = self._lanes
        used = [size.indices for size in indices if isinstance(size, lect.Dim)] if lanes else ()
        return common_lanes([lanes[i] for each in used for i in each if i in lanes])

    def capture(self, tensor: lect.Tensor) -> Value:
        if tensor.value not in self.captured:
            self.captured[tensor.value] = self.block.add_argument(tensor.type)
        return self.captured[tensor.value]

    def emit(
        self,
        op: lect.OpDefinition,
        operands: Sequence[Value] = (),
        types: Sequence[lect.Type] = (),
        attributes: Mapping[str, Any] | None = None,
        regions: Sequence[lect.Region] = (),
    ) -> lect.Operation:
        if attributes:
            attributes = {
                name: self._array(value) if type(value) is tuple else value
                for name, value in attributes.items()
            }
        return self._builder.create(op, operands, types, attributes, regions)

    def locate(self, access: lect.Operation) -> None:
        """Gives a load, a read or a write the line that it was written on, for index errors."""
        if self.is_source and not access.location:
            access.location = self.location_of(access.operands[0])

    def location_of(self, memory: Value) -> lect.Location:
        outer = next((tensor for tensor, own in self.captured.items() if own is memory), memory)
        return access_location(outer, self._names)

    def _array(self, items: tuple[Size | None, ...]) -> lect.Attribute:
        """Indices and lanes recur, and finding an array in the context looks up each item first."""
        if (found := self._arrays.get(items)) is None:
            found = self._arrays[items] = self.ir_context.foundation.attribute(items)
        return found

    def pure(
        self, op: lect.OpDefinition, operands: Sequence[Value], type: lect.Type, **attributes: Any
    ) -> Value:
        """The result of an op without effects, which may be an earlier one's."""
        key = (op, type, *operands, *attributes.values())
        value: Value | None = self.known.get(key)
        if value is None:
            value = self.known[key] = self.emit(op, operands, [type], attributes).results[0]
        return value

    def give(self, *values: Value) -> None:
        """Ends the innermost block."""
        self.ir_context.foundation.terminate(self._builder, values)

    @contextmanager
    def region(self) -> Iterator[lect.Region]:
        outer, count = self._builder, len(self.known)
        self._builder = lect.Builder(self.ir_context, lect.Block(), location=_NOWHERE)
        try:
            yield lect.Region([self._builder.block])
        finally:
            self._builder = outer
            while len(self.known) > count:
                self.known.popitem()


def common_lanes(counts: Sequence[int]) -> int:
    most = 1
    for count in counts:
        if most == 1:
            most = count
        elif count not in (1, most):
            raise LectError(f"vectors of {sorted(set(counts) - {1})} lanes cannot be combined")
    return most
