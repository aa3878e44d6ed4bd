"""The types that are made of other types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import lect
from lect import LectError, Printer, Size, sizes
from lect_builtin.dialects import BuiltinDialect

UNNAMED = sizes.symbol("?")
"""The size that a text gives as a bare `?`."""


class _TensorStorage(lect.TypeStorage):
    __slots__ = ()

    def __init__(self, shape: Sequence[Size | str], element_type: lect.ElementType) -> None:
        self.parameters = tuple(map(_size, shape)), element_type

    def key(self) -> tuple[Any, ...]:
        return self.parameters


def _size(extent: Any) -> Size:
    if type(extent) is int or isinstance(extent, lect.Dim):
        return extent
    if isinstance(extent, str):
        return sizes.symbol(extent)
    if isinstance(extent, Integral):
        return int(extent)
    raise LectError(f"a shape holds integers, names and sizes, not {extent!r}")


@BuiltinDialect.type
class TensorType(lect.ShapedType):
    """A dense array in row-major order. A string in the shape is a named size."""

    Storage = _TensorStorage

    shape: tuple[Size, ...]
    element_type: lect.ElementType

    def verify(self) -> None:
        if any(isinstance(extent, int) and not 0 <= extent < 1 << 63 for extent in self.shape):
            raise LectError(f"{list(self.shape)} is not a possible shape")

    def spelling(self) -> str:
        extents = "".join(f"{n}x" if isinstance(n, int) else "?x" for n in self.shape)
        if all(isinstance(n, int) or n == UNNAMED for n in self.shape):
            return f"tensor<{extents}{self.element_type}>"
        dims = ", ".join(
            str(n) if isinstance(n, int) else Printer.string(str(n)) for n in self.shape
        )
        return f"tensor<{extents}{self.element_type}, #lect.dims<[{dims}]>>"


@BuiltinDialect.type
class VectorType(lect.Type):
    """A sequence of types that may differ: MLIR's `tuple`."""

    types: tuple[lect.Type, ...]

    def __len__(self) -> int:
        return len(self.types)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> lect.Type:
        return self.types[index]

    def __iter__(self) -> Iterator[lect.Type]:
        return iter(self.types)

    def spelling(self) -> str:
        return f"tuple<{', '.join(map(str, self.types))}>"


@BuiltinDialect.type
class FunctionType(lect.Type):
    inputs: tuple[lect.Type, ...]
    results: tuple[lect.Type, ...]

    def spelling(self) -> str:
        return f"({', '.join(map(str, self.inputs))}) -> {Printer.result_types(self.results)}"


@BuiltinDialect.type
class ForeignType(lect.Type):
    """A type that no plugin gives, kept as its text."""

    text: str

    def spelling(self) -> str:
        return self.text
