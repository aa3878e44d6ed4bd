"""A value of the graph, with what is known of it while importing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import Dim, LectError, Size, Tensor
from lect_onnx.errors import UnsupportedError
from lect_onnx.files.tensors import Array
from lect_onnx.importing.evaluation import evaluate

_MOST_SIZES = 1 << 16


class OnnxValue:
    """A tensor of the program, or elements that are known already and may never need to be one.

    Known elements are constants, or sizes: then they are an array of objects with `Dim`s in it.
    """

    __slots__ = ("_known", "_sizes", "_tensors", "element", "from_constants", "name", "shape")

    def __init__(self, value: Tensor | Array, element: lect.ElementType) -> None:
        self.element = element
        self.shape: tuple[Size, ...] = value.shape
        self.name = ""
        self._known = None if isinstance(value, Tensor) else value
        self.from_constants = self._known is not None and self._known.dtype != object
        # By block, since what is built in a region cannot be used outside it. None is any block.
        self._tensors: dict[lect.Block | None, Tensor] = {}
        self._sizes: dict[lect.Block, tuple[Size, ...]] = {}
        if isinstance(value, Tensor):
            self._tensors[None] = value

    @classmethod
    def of(cls, value: Any, element: Any = None) -> OnnxValue:
        """The value for a tensor, or for numbers and sizes of a type or dtype."""
        if isinstance(value, (OnnxValue, Tensor)):
            return value if isinstance(value, OnnxValue) else cls(value, value.element_type)
        array = np.asarray(value)
        if element is None:
            element = np.int64 if array.dtype == object else array.dtype
        element = lect.Builder.current().ir_context.foundation.element_type(element)
        if array.dtype == object:
            if any(isinstance(item, Dim) for item in array.flat):
                return cls(array, element)
            wrapped = [int(item) % (1 << 64) for item in array.flat]
            array = np.array(wrapped, np.uint64).reshape(array.shape)
        return cls(array.astype(element.dtype), element)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)  # type: ignore[type-var,return-value,unused-ignore]

    @property
    def known(self) -> Array | None:
        """The elements, as constants or as sizes. None if they depend on the inputs' data."""
        if self._known is None and self.from_constants:
            self._known = evaluate(self._tensors[None])
            self.from_constants = self._known is not None
        return self._known

    @property
    def constant(self) -> Array | None:
        """The elements, if they are the same in every run."""
        known = self.known
        return None if known is None or known.dtype == object else known

    @property
    def tensor(self) -> Tensor:
        if None in self._tensors:
            return self._tensors[None]
        block = lect.Builder.current().block
        if block not in self._tensors:
            assert self._known is not None
            elements = self._known.tolist() if self._known.dtype == object else self._known
            tensor = lect.constant(elements, self.element)
            self._tensors[block] = tensor.named(self.name) if self.name else tensor
        return self._tensors[block]

    def cast(self, element: lect.ElementType) -> Tensor:
        """The tensor as another type. A single number stays a constant, which rewrites can see."""
        if element is self.element:
            return self.tensor
        if self.size == 1 and element.kind == "f" and self.constant is not None:
            return lect.constant(self.constant, element)
        return self.tensor.astype(element)

    def call(self, name: str) -> None:
        """Gives the value its name in the graph, for `fetch`."""
        if None in self._tensors:
            self._tensors[None].named(name)
        self.name = self.name or name

    def integers(self) -> list[int] | None:
        """The elements as a flat list, if they are constant."""
        require_few(self.size)
        constant = self.constant
        return None if constant is None else [int(item) for item in constant.flat]

    def required_constant(self, what: str) -> Array:
        constant = self.constant
        if constant is None:
            raise UnsupportedError(f"{what} must be constant")
        return constant

    def sizes(self) -> tuple[Size, ...]:
        """The elements as sizes. Those that depend on data get symbols, and cannot be negative."""
        require_few(self.size)
        if (known := self.known) is not None:
            return tuple(item if isinstance(item, Dim) else int(item) for item in known.flat)
        block = lect.Builder.current().block
        if block not in self._sizes:
            self._sizes[block] = sizes_of(self.tensor)
        return self._sizes[block]

    def signed_sizes(self) -> tuple[Size, ...]:
        """As `sizes`, for elements that may be negative: each is a difference of two symbols."""
        if self.known is not None:
            return self.sizes()
        values = self.tensor.reshape(self.size)
        parts = sizes_of(nn.maximum(nn.concat(values, -values), 0))
        return tuple(a - b for a, b in zip(parts, parts[len(values) :], strict=False))


def require_few(count: Size) -> None:
    """Each size, axis or part of a split costs the importer an object."""
    if isinstance(count, int) and count > _MOST_SIZES:
        raise LectError(f"it takes {count} sizes, axes or parts; the limit is {_MOST_SIZES}")


def sizes_of(values: Tensor) -> tuple[Size, ...]:
    """A symbol for each element of a tensor of integers, which a host step reads at run time."""
    if not isinstance(values.size, int):
        raise UnsupportedError("the rank of its result depends on data")
    require_few(values.size)
    if values.element_type.kind not in "iu":
        raise LectError(f"sizes must be integers, not {values.element_type}")
    return nn.define_sizes(values.reshape(values.size)).shape[:-1]


def sizes_tensor(sizes: Sequence[Size]) -> Tensor:
    """The inverse of `sizes_of`: a vector of int64."""
    return lect.constant(list(sizes), np.int64)
