"""Sequences and optional values, where the importer can follow what they hold.

Exporters write `split` and `unbind` as a sequence that is taken apart at once. Such a sequence is
only a list of operands here, and the program never sees it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

import lect
import lect_nn_ops as nn
from lect import LectError, Tensor
from lect_onnx.converters.axes import normalized
from lect_onnx.errors import UnsupportedError
from lect_onnx.importing.operand import Operand
from lect_onnx.importing.registry import Node, converter

_MOST_PARTS = 1 << 16


class SequenceOperand(Operand):
    def __init__(self, items: Sequence[Any], element: lect.ElementType) -> None:
        super().__init__(np.empty(0, element.dtype), element)
        self.items = [Operand.of(item) for item in items]
        self.from_constants = False

    @property
    def known(self) -> None:
        return None

    @property
    def tensor(self) -> Tensor:
        raise UnsupportedError("a sequence cannot pass through control flow or be an output")


def _position(position: Operand, count: int, last: int) -> int:
    at = int(position.required_constant("the position").item())
    if not -count <= at <= last:
        raise LectError(f"there is no position {at} in a sequence of {count}")
    return at + count if at < 0 else at


@converter("SequenceEmpty")
def empty(*, dtype: int = TensorProto.FLOAT, node: Node) -> Operand:
    return SequenceOperand([], node.element_type(dtype))


@converter("SequenceConstruct")
def construct(*items: Operand) -> Operand:
    return SequenceOperand(items, items[0].element)


@converter("SequenceLength")
def length(sequence: SequenceOperand) -> Any:
    return np.int64(len(sequence.items))


@converter("SequenceAt")
def at(sequence: SequenceOperand, position: Operand) -> Operand:
    count = len(sequence.items)
    return sequence.items[_position(position, count, count - 1)]


@converter("SequenceInsert")
def insert(sequence: SequenceOperand, item: Operand, position: Operand | None) -> Operand:
    items, count = list(sequence.items), len(sequence.items)
    items.insert(_position(position, count, count) if position else count, item)
    return SequenceOperand(items, sequence.element)


@converter("SequenceErase")
def erase(sequence: SequenceOperand, position: Operand | None) -> Operand:
    items, count = list(sequence.items), len(sequence.items)
    del items[_position(position, count, count - 1) if position else -1]
    return SequenceOperand(items, sequence.element)


@converter("SplitToSequence")
def split(x: Tensor, split: Operand | None, *, axis: int = 0, keepdims: int = 1) -> Operand:
    axis = normalized(axis, x.ndim)
    if split is not None and split.ndim:
        return SequenceOperand(nn.split(x, sizes=split.sizes(), axis=axis), x.element_type)
    extent, chunk = x.shape[axis], split.required_constant("the split").item() if split else 1
    if not isinstance(extent, int) or extent // chunk > _MOST_PARTS:
        raise UnsupportedError(f"a sequence must have a fixed length of at most {_MOST_PARTS}")
    starts = range(0, extent, chunk)
    keys = [slice(start, start + chunk) if split or keepdims else start for start in starts]
    return SequenceOperand([x[(slice(None),) * axis + (key,)] for key in keys], x.element_type)


@converter("ConcatFromSequence")
def concat(sequence: SequenceOperand, *, axis: int, new_axis: int = 0) -> Any:
    parts = [item.tensor for item in sequence.items]
    return np.stack(parts, axis) if new_axis else nn.concat(*parts, axis=axis)  # type: ignore[call-overload,unused-ignore]


@converter("OptionalHasElement")
def has_element(optional: Operand | None) -> Any:
    return np.bool_(optional is not None)


@converter("OptionalGetElement")
def get_element(optional: Operand) -> Operand:
    return optional
