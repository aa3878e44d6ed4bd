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
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.value import OnnxValue

_MOST_PARTS = 1 << 16


class OnnxValueSequence(OnnxValue):
    def __init__(self, items: Sequence[Any], element: lect.ElementType) -> None:
        super().__init__(np.empty(0, element.dtype), element)
        self.items = [OnnxValue.of(item) for item in items]
        self.from_constants = False

    @property
    def known(self) -> None:
        return None

    @property
    def tensor(self) -> Tensor:
        raise UnsupportedError("a sequence cannot pass through control flow or be an output")


def _position(position: OnnxValue, count: int, last: int) -> int:
    at = int(position.required_constant("the position").item())
    if not -count <= at <= last:
        raise LectError(f"there is no position {at} in a sequence of {count}")
    return at + count if at < 0 else at


@converter("SequenceEmpty")
def empty(*, dtype: int = TensorProto.FLOAT, node: NodeInfo) -> OnnxValue:
    return OnnxValueSequence([], node.element_type(dtype))


@converter("SequenceConstruct")
def construct(*items: OnnxValue) -> OnnxValue:
    return OnnxValueSequence(items, items[0].element)


@converter("SequenceLength")
def length(sequence: OnnxValueSequence) -> Any:
    return np.int64(len(sequence.items))


@converter("SequenceAt")
def at(sequence: OnnxValueSequence, position: OnnxValue) -> OnnxValue:
    count = len(sequence.items)
    return sequence.items[_position(position, count, count - 1)]


@converter("SequenceInsert")
def insert(sequence: OnnxValueSequence, item: OnnxValue, position: OnnxValue | None) -> OnnxValue:
    items, count = list(sequence.items), len(sequence.items)
    items.insert(_position(position, count, count) if position else count, item)
    return OnnxValueSequence(items, sequence.element)


@converter("SequenceErase")
def erase(sequence: OnnxValueSequence, position: OnnxValue | None) -> OnnxValue:
    items, count = list(sequence.items), len(sequence.items)
    del items[_position(position, count, count - 1) if position else -1]
    return OnnxValueSequence(items, sequence.element)


@converter("SplitToSequence")
def split(x: Tensor, split: OnnxValue | None, *, axis: int = 0, keepdims: int = 1) -> OnnxValue:
    axis = normalized(axis, x.ndim)
    if split is not None and split.ndim:
        return OnnxValueSequence(nn.split(x, sizes=split.sizes(), axis=axis), x.element_type)
    extent, chunk = x.shape[axis], split.required_constant("the split").item() if split else 1
    if not isinstance(extent, int) or extent // chunk > _MOST_PARTS:
        raise UnsupportedError(f"a sequence must have a fixed length of at most {_MOST_PARTS}")
    starts = range(0, extent, chunk)
    keys = [slice(start, start + chunk) if split or keepdims else start for start in starts]
    return OnnxValueSequence([x[(slice(None),) * axis + (key,)] for key in keys], x.element_type)


@converter("ConcatFromSequence")
def concat(sequence: OnnxValueSequence, *, axis: int, new_axis: int = 0) -> Any:
    parts = [item.tensor for item in sequence.items]
    return np.stack(parts, axis) if new_axis else nn.concat(*parts, axis=axis)  # type: ignore[call-overload,unused-ignore]


@converter("OptionalHasElement")
def has_element(optional: OnnxValue | None) -> Any:
    return np.bool_(optional is not None)


@converter("OptionalGetElement")
def get_element(optional: OnnxValue) -> OnnxValue:
    return optional
