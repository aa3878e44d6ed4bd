"""Sequences of tensors, which programs do not have.

While the importer can follow what one holds, it is a list of values. Otherwise it is packed into
two tensors: all the elements end to end, and a row with the shape of each item.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

import lect
import lect_nn_ops as nn
from lect import Size, Tensor
from lect_onnx.errors import UnsupportedError
from lect_onnx.files.tensors import Array
from lect_onnx.importing.value import OnnxValue

ItemShape: TypeAlias = tuple[Size | None, ...]
"""The sizes that all items share, and None on the axes where they may differ."""

SHAPES = ".shapes"
"""After the name of a sequence that is an input or an output, that of its items' shapes."""


class OnnxSequence(OnnxValue):
    item_shape: ItemShape | None
    """None if it is known to be empty."""

    def __init__(self, element: lect.ElementType) -> None:
        super().__init__(np.empty(0, element.dtype), element)
        self.from_constants = False

    @property
    def known(self) -> None:
        return None

    @property
    def tensor(self) -> Tensor:
        raise lect.LectError("takes a tensor, not a sequence")

    def packed(self, rank: int = 0) -> PackedSequence:
        """`rank` is that of the items, should there be none."""
        raise NotImplementedError


class ListedSequence(OnnxSequence):
    def __init__(self, items: Sequence[Any], element: lect.ElementType) -> None:
        super().__init__(element)
        self.items = [OnnxValue.of(item) for item in items]

    @property
    def item_shape(self) -> ItemShape | None:  # type: ignore[override]
        return shared_shape(*[item.shape for item in self.items])

    def packed(self, rank: int = 0) -> PackedSequence:
        shape = self.item_shape
        rank = rank if shape is None else len(shape)
        flat = [item.tensor.reshape(item.size) for item in self.items]
        values = nn.concat(*flat) if flat else lect.constant([], self.element)
        shapes = lect.constant([n for item in self.items for n in item.shape], np.int64)
        rows = shapes.reshape(len(self.items), rank)
        return PackedSequence(values, rows, (None,) * rank if shape is None else shape)


class PackedSequence(OnnxSequence):
    item_shape: ItemShape

    def __init__(self, values: Tensor, shapes: Tensor, item_shape: ItemShape) -> None:
        super().__init__(values.element_type)
        self.values, self.shapes, self.item_shape = values, shapes, item_shape
        self.length = shapes.shape[0]

    def packed(self, rank: int = 0) -> PackedSequence:
        return self


def shared_shape(*shapes: ItemShape | None) -> ItemShape | None:
    given = [shape for shape in shapes if shape is not None]
    if len({len(shape) for shape in given}) > 1:
        raise UnsupportedError("a sequence whose items differ in rank must have a fixed length")
    axes = zip(*given, strict=True)
    return tuple(n if {n} == {n, *others} else None for n, *others in axes) if given else None


def pack(items: Sequence[Array], dtype: Any, rank: int) -> tuple[Array, Array]:
    """The two arrays that a program takes for a list of arrays."""
    if any(item.ndim != rank for item in items):
        raise lect.InputError(f"each item of the sequence must have the rank {rank}")
    values = np.concatenate([item.ravel() for item in items]) if items else np.empty(0, dtype)
    return values, np.array([item.shape for item in items], np.int64).reshape(len(items), rank)


def unpack(values: Array, shapes: Array) -> list[Array]:
    parts = np.split(values, shapes.prod(axis=1).cumsum())
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]
