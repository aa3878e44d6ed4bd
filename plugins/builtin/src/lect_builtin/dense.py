"""Reads the `dense<...>` and `dense_resource<...>` literals."""

from __future__ import annotations

import math

import numpy as np

import lect
from lect import LectError
from lect_builtin.containers import TensorType
from lect_builtin.elements import (
    LARGEST_INTERNED,
    Array,
    DenseAttr,
    ElementsAttr,
    LargeDenseAttr,
    ResourceAttr,
    SplatAttr,
    from_bytes,
    from_hexadecimal,
    static_shape,
)
from lect_builtin.numerals import SCALAR, read_numbers


def read_dense(parser: lect.Parser, type: TensorType) -> ElementsAttr:
    """Reads `<...>`, for a type that was found after it."""
    shape, element, ctx = static_shape(type), type.element_type, type.ir_context
    count = math.prod(shape)
    parser.expect("<")
    if parser.at('"'):
        flat = _from_bytes(from_hexadecimal(parser.string()), count, type)
    elif parser.at(">") and count == 0:
        flat = np.empty(0, element.dtype)
    else:
        flat = _from_literals(parser, shape, element)
    parser.expect(">")
    is_small = count * flat.itemsize <= LARGEST_INTERNED
    if flat.size == count:
        return (DenseAttr if is_small else LargeDenseAttr).get(ctx, type, flat.tobytes())
    if is_small:
        return DenseAttr.get(ctx, type, flat.tobytes() * count)
    return SplatAttr.get(ctx, type, flat.tobytes())


def _from_bytes(raw: Array, count: int, type: TensorType) -> Array:
    dtype = type.element_type.dtype
    if dtype.kind == "b":  # MLIR gives each a bit, and xDSL a byte.
        if raw.size == (count + 7) // 8:
            return np.unpackbits(raw, count=count, bitorder="little").view(bool)
        if raw.size in (1, count):
            return raw != 0  # type: ignore[no-any-return]
    elif raw.size == dtype.itemsize:
        return raw.view(dtype)
    return from_bytes(raw, type).reshape(-1)


def _from_literals(parser: lect.Parser, shape: tuple[int, ...], element: lect.ElementType) -> Array:
    texts: list[str] = []

    def scalar() -> None:
        texts.append(parser.take(SCALAR, "a number")[0])

    def nested(axis: int) -> None:
        start = parser.position
        if axis < len(shape):
            length = len(parser.items("[", lambda: nested(axis + 1), "]"))
            if length != shape[axis]:
                raise parser.error(f"expected {shape[axis]} items here, not {length}", start)
        elif element.kind != "c":
            scalar()
        elif len(parser.items("(", scalar, ")")) != 2:
            raise parser.error("expected a real and an imaginary part", start)

    nested(0 if parser.at("[") else len(shape))
    if element.kind != "c":
        return read_numbers(texts, element)
    part = parser.foundation.element_type(f"float{element.bits // 2}")
    return read_numbers(texts, part).view(element.dtype)


def read_resource(parser: lect.Parser, type: TensorType) -> ElementsAttr:
    """Reads `<name>`, for a type that was found after it."""
    parser.expect("<")
    name = parser.name()
    parser.expect(">")
    static_shape(type)
    raw = parser.resource(name)
    try:
        data = None if raw is None else from_bytes(raw, type)
    except LectError as error:
        raise LectError(f"the resource {name!r} does not fit: {error.message}") from None
    return ResourceAttr.get(type.ir_context, type, data, name)
