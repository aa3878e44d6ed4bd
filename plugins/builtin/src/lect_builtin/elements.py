"""The elements of constant tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
from lect_builtin.containers import TensorType
from lect_builtin.dialects import BuiltinDialect

# Larger constants are not interned: they would outlive their programs, and be slow to compare.
_LARGEST_INTERNED = 1024


class ElementsAttr(lect.Attribute):
    """A constant tensor, whose `data` is a read-only array."""

    type: TensorType
    data: np.ndarray[Any, Any]

    def to_python(self) -> np.ndarray[Any, Any]:
        return self.data


@BuiltinDialect.attribute
class DenseAttr(ElementsAttr):
    """A small constant, written out in the text."""

    def spelling(self) -> str:
        return f'dense<"0x{self.data.tobytes().hex().upper()}"> : {self.type}'


@BuiltinDialect.attribute
class ResourceAttr(ElementsAttr):
    """A large constant. The programs that use it own it, and it is equal only to itself."""

    interned = False

    def spelling(self) -> str:
        return f"dense_resource<weights> : {self.type}"


def elements(array: np.ndarray[Any, Any], element: lect.ElementType) -> ElementsAttr:
    """The attribute for an array, which is copied unless nothing can write to it."""
    ctx = element.ir_context
    element.check_values(array)
    if _may_change(array) or not array.flags.c_contiguous or array.dtype != element.dtype:
        array = np.array(array, element.dtype, order="C")
        array.flags.writeable = False
    kind = DenseAttr if array.nbytes <= _LARGEST_INTERNED else ResourceAttr
    return kind.get(ctx, TensorType.get(ctx, array.shape, element), array)


def _may_change(array: np.ndarray[Any, Any]) -> bool:
    return array.flags.writeable or (isinstance(array.base, np.ndarray) and _may_change(array.base))
