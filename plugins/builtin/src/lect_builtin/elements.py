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
    """A constant tensor."""

    type: TensorType

    @property
    def stored(self) -> Array:
        """The elements as kernels and files hold them: a read-only array, or packed bytes."""
        raise NotImplementedError

    def to_python(self) -> Array:
        element = self.type.element_type
        if not is_packed(element):
            return self.stored
        shape = static_shape(self.type)
        return _read_only(unpack(self.stored, math.prod(shape), element).reshape(shape))


class _InlineStorage(lect.TypeStorage):
    __slots__ = ()

    def key(self) -> tuple[Any, ...]:
        return self.parameters


class _InlineAttr(ElementsAttr):
    """A constant that is written out in the text."""

    Storage = _InlineStorage

    raw: bytes

    @property
    def stored(self) -> Array:
        element = self.type.element_type
        if is_packed(element):
            return np.frombuffer(self.raw, np.uint8)
        return np.ndarray(self.type.shape, element.dtype, self.raw)  # type: ignore[arg-type]


@BuiltinDialect.attribute
class DenseAttr(_InlineAttr):
    """A small constant of a builtin element type."""

    def spelling(self) -> str:
        flat = self.stored.reshape(-1)
        if flat.size == 0:
            literal = ""
        elif _needs_bytes(flat):
            literal = _hexadecimal(self.raw)
        elif self.raw == self.raw[: flat.itemsize] * flat.size:
            literal = spell_number(flat[0])
        elif flat.size <= _MOST_LISTED or flat.dtype == bool:
            literal = _listed(self.stored)
        else:
            literal = _hexadecimal(self.raw)
        return f"dense<{literal}> : {self.type}"


@BuiltinDialect.attribute
class LargeDenseAttr(DenseAttr):
    """A large constant that a text spelled out, and that prints so again."""

    interned = False


@BuiltinDialect.attribute
class SplatAttr(_InlineAttr):
    """A large constant whose elements are all `raw`. It takes no memory until it is used."""

    def to_python(self) -> Array:
        return np.broadcast_to(self._element, static_shape(self.type))

    @property
    def stored(self) -> Array:
        repeated = self.to_python()
        if repeated.nbytes > _LARGEST_SPLAT:
            raise LectError(f"the constant {self} would take more than 4 GiB")
        try:
            return _read_only(repeated.copy())
        except MemoryError:
            raise LectError(f"there is not enough memory for the constant {self}") from None

    @property
    def _element(self) -> Any:
        return np.frombuffer(self.raw, self.type.element_type.dtype)[0]

    def spelling(self) -> str:
        one = self._element
        literal = _hexadecimal(self.raw) if _needs_bytes(one) else spell_number(one)
        return f"dense<{literal}> : {self.type}"


@LectDialect.attribute
class BytesAttr(_InlineAttr):
    """A small constant of a plugin's element type, which MLIR's `dense` cannot hold."""

    def spelling(self) -> str:
        return f"#lect.bytes<{_hexadecimal(self.raw)}, {self.type}>"

    @classmethod
    def parse(cls, parser: lect.Parser) -> ElementsAttr:
        parser.expect("<")
        raw = from_hexadecimal(parser.string())
        parser.expect(",")
        type = parser.type()
        parser.expect(">")
        if not isinstance(type, TensorType):
            raise LectError(f"expected a tensor type, not {type}")
        return stored_elements(raw, type)


@BuiltinDialect.attribute
class ResourceAttr(ElementsAttr):
    """A large constant. The programs that use it own it, and it is equal only to itself.

    `data` is None if it came from a text that only gave its `name`.
    """

    interned = False

    data: Array | None
    name: str = ""

    @property
    def stored(self) -> Array:
        if self.data is None:
            raise LectError(
                f"the elements of dense_resource<{self.name}> are not in the text",
                notes=["lect.save and to_text(weights=True) keep a program's weights"],
            )
        lect.files.check_unchanged(self.data)
        return self.data

    def __reduce__(self) -> tuple[Any, ...]:
        if self.data is not None:
            lect.files.check_unchanged(self.data)
        return super().__reduce__()

    def spelling(self) -> str:
        name = Printer.name(Printer.resource_name(self.data, self.name))
        return f"dense_resource<{name}> : {self.type}"


def elements(array: Array, element: lect.ElementType) -> ElementsAttr:
    """The attribute for an array, which is copied unless nothing can write to it."""
    lect.files.check_unchanged(array)
    element.check_values(array)
    type = TensorType.get(element.ir_context, array.shape, element)
    if is_packed(element):
        return _holding(type, _read_only(pack(array, element)))
    if array.dtype != element.dtype:
        array = _read_only(array.astype(element.dtype, order="C"))
    return _holding(type, array)


def stored_elements(raw: Array, type: TensorType) -> ElementsAttr:
    """The attribute for elements that are laid out already as constants are."""
    return _holding(type, from_bytes(raw, type))


def _holding(type: TensorType, data: Array) -> ElementsAttr:
    if data.nbytes <= LARGEST_INTERNED:
        kind = DenseAttr if isinstance(type.element_type, ScalarType) else BytesAttr
        return kind.get(type.ir_context, type, data.tobytes())
    # Unaligned data stays as it is: so lie most weights of an ONNX file, and targets can read them.
    if _may_change(data) or not data.flags.c_contiguous:
        data = _read_only(np.array(data, order="C"))
    return ResourceAttr.get(type.ir_context, type, data, "")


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
    return _read_only(data.copy() if _may_change(data) else data)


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


def _needs_bytes(numbers: Array) -> bool:
    """xDSL reads no complex literal with a part in hexadecimal, as NaN and infinities are."""
    return numbers.dtype.kind == "c" and not np.isfinite(numbers).all()


def _hexadecimal(raw: bytes) -> str:
    return f'"0x{raw.hex().upper()}"'


def _listed(array: Array) -> str:
    return f"[{', '.join(map(_listed if array.ndim > 1 else spell_number, array))}]"


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _may_change(array: Array) -> bool:
    return array.flags.writeable or (isinstance(array.base, np.ndarray) and _may_change(array.base))
