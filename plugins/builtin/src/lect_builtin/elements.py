"""The elements of constant tensors."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

import lect
from lect import LectError, Printer
from lect_builtin.containers import TensorType
from lect_builtin.dialects import BuiltinDialect, LectDialect
from lect_builtin.numerals import spell_number
from lect_builtin.packing import byte_count, is_packed, pack, unpack
from lect_builtin.scalars import ScalarType

Array: TypeAlias = np.ndarray[Any, Any]

# Larger constants are not interned: they would outlive their programs, and be slow to compare.
LARGEST_INTERNED = 1024
_MOST_LISTED = 100  # More elements than this are written as their bytes, as MLIR does.
_LARGEST_SPLAT = 1 << 32


class ElementsAttr(lect.Attribute):
    """A constant tensor. `data` is a read-only array, or its bytes if the elements are packed."""

    type: TensorType
    data: Array

    @property
    def stored(self) -> Array:
        """The elements as kernels and files hold them."""
        return self.data

    def to_python(self) -> Array:
        element, shape = self.type.element_type, static_shape(self.type)
        if not is_packed(element):
            return self.stored
        return _read_only(unpack(self.stored, math.prod(shape), element).reshape(shape))


@BuiltinDialect.attribute
class DenseAttr(ElementsAttr):
    """A small constant of a builtin element type, written out in the text."""

    def spelling(self) -> str:
        flat = self.data.reshape(-1)
        bytes_ = flat.view(np.uint8).reshape(flat.size, flat.itemsize)
        if flat.size == 0:
            literal = ""
        elif (bytes_ == bytes_[0]).all():
            literal = spell_number(flat[0])
        elif flat.size <= _MOST_LISTED or flat.dtype == bool:
            literal = _listed(self.data)
        else:
            literal = _hexadecimal(flat)
        return f"dense<{literal}> : {self.type}"


@BuiltinDialect.attribute
class LargeDenseAttr(DenseAttr):
    """A large constant that a text spelled out, and that prints so again."""

    interned = False


@BuiltinDialect.attribute
class SplatAttr(ElementsAttr):
    """A large constant whose elements all equal `data`. It takes no memory until it is used."""

    @property
    def stored(self) -> Array:
        shape = static_shape(self.type)
        if math.prod(shape) * self.data.itemsize > _LARGEST_SPLAT:
            raise LectError(f"the constant {self} would take more than 4 GiB")
        try:
            return _read_only(np.full(shape, self.data))
        except MemoryError:
            raise LectError(f"there is not enough memory for the constant {self}") from None

    def spelling(self) -> str:
        return f"dense<{spell_number(self.data[()])}> : {self.type}"


@LectDialect.attribute
class BytesAttr(ElementsAttr):
    """A small constant of a plugin's element type, which MLIR's `dense` cannot hold."""

    def spelling(self) -> str:
        return f"#lect.bytes<{_hexadecimal(self.data)}, {self.type}>"

    @classmethod
    def parse(cls, parser: lect.Parser) -> ElementsAttr:
        parser.expect("<")
        raw = from_hexadecimal(parser.string())
        parser.expect(",")
        type = parser.type()
        parser.expect(">")
        if not isinstance(type, TensorType):
            raise LectError(f"expected a tensor type, not {type}")
        return _holding(type, from_bytes(raw, type))


@BuiltinDialect.attribute
class ResourceAttr(ElementsAttr):
    """A large constant. The programs that use it own it, and it is equal only to itself.

    `data` is None if it came from a text that only gave its `name`.
    """

    interned = False

    data: Array | None  # type: ignore[assignment]
    name: str = ""

    @property
    def stored(self) -> Array:
        if self.data is None:
            raise LectError(
                f"the elements of dense_resource<{self.name}> are not in the text",
                notes=["lect.save and to_text(weights=True) keep a program's weights"],
            )
        return self.data

    def spelling(self) -> str:
        name = Printer.name(Printer.resource_name(self.data, self.name))
        return f"dense_resource<{name}> : {self.type}"


def elements(array: Array, element: lect.ElementType) -> ElementsAttr:
    """The attribute for an array, which is copied unless nothing can write to it."""
    element.check_values(array)
    type = TensorType.get(element.ir_context, array.shape, element)
    if is_packed(element):
        return _holding(type, _read_only(pack(array, element)))
    usable = array.flags.c_contiguous and array.flags.aligned and array.dtype == element.dtype
    if _may_change(array) or not usable:
        array = _read_only(np.array(array, element.dtype, order="C"))
    return _holding(type, array)


def _holding(type: TensorType, data: Array) -> ElementsAttr:
    if data.nbytes > LARGEST_INTERNED:
        return ResourceAttr.get(type.ir_context, type, data, "")
    kind = DenseAttr if isinstance(type.element_type, ScalarType) else BytesAttr
    # A small view would keep all of its base alive for as long as the context.
    return kind.get(type.ir_context, type, data if data.base is None else _read_only(data.copy()))


def from_bytes(raw: Array, type: TensorType) -> Array:
    """The `data` of a constant of `type`, sharing the memory of `raw` where it can."""
    element, shape = type.element_type, static_shape(type)
    wanted = byte_count(math.prod(shape), element)
    if raw.nbytes != wanted:
        raise LectError(f"{type} takes {wanted} bytes, but {raw.nbytes} are given")
    data = np.ascontiguousarray(raw).reshape(-1).view(np.uint8)
    if element.dtype == bool and not is_packed(element) and data.max(initial=0) > 1:
        raise LectError(f"the bytes of {type} must be 0 or 1")
    if not is_packed(element):
        data = data.view(element.dtype).reshape(shape)
        element.check_values(data)
    return _read_only(data.copy() if _may_change(data) or not data.flags.aligned else data)


def static_shape(type: TensorType) -> tuple[int, ...]:
    """The shape of a constant, which must be one that NumPy can give an array."""
    shape = tuple([extent for extent in type.shape if isinstance(extent, int)])
    if len(shape) != len(type.shape):
        raise LectError(f"a constant needs a shape of numbers, not {type}")
    if len(shape) > 64 or math.prod(filter(None, shape)) >> 58:
        raise LectError(f"{type} is too large for a constant")
    return shape


def from_hexadecimal(text: str) -> Array:
    try:
        if text.startswith("0x"):
            return np.frombuffer(bytes.fromhex(text[2:]), np.uint8)
    except ValueError:
        pass
    raise LectError('expected bytes in hexadecimal, as in "0x00FF"')


def _hexadecimal(array: Array) -> str:
    return f'"0x{array.tobytes().hex().upper()}"'


def _listed(array: Array) -> str:
    return f"[{', '.join(map(_listed if array.ndim > 1 else spell_number, array))}]"


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _may_change(array: Array) -> bool:
    return array.flags.writeable or (isinstance(array.base, np.ndarray) and _may_change(array.base))
