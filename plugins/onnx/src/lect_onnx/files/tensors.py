"""ONNX's element types as lect's, and its tensors as arrays. No other module knows either."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import TensorProto

import lect
import lect_builtin
from lect import LectError
from lect_onnx.errors import UnsupportedError
from lect_onnx.files.external import ExternalData

Array: TypeAlias = np.ndarray[Any, Any]

_LARGEST_SPARSE = 1 << 28

# The integers that the `integer` dialect gives, by width and signedness. Arrays hold them in bytes.
_NARROW_INTEGERS: dict[int, tuple[int, int]] = {
    TensorProto.INT4: (4, 1),
    TensorProto.UINT4: (4, 2),
    TensorProto.INT2: (2, 1),
    TensorProto.UINT2: (2, 2),
}
# The bits of an element in a file, where they are less than a byte.
_PACKED_BITS: dict[int, int] = {
    **{code: width for code, (width, _) in _NARROW_INTEGERS.items()},
    TensorProto.FLOAT4E2M1: 4,
    TensorProto.FLOAT6E2M3: 6,
    TensorProto.FLOAT6E3M2: 6,
}


def element_type(code: int, ctx: lect.IrContext) -> lect.ElementType:
    """The type for one of `TensorProto.DataType`."""
    name = (
        TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
    )
    if code in _NARROW_INTEGERS:
        if "integer" not in ctx.available_dialects:
            raise UnsupportedError(f"the element type {name} needs the plugin lect-integer")
        integer: Any = ctx.available_dialects["integer"].types["int"]
        return integer.get(ctx, *_NARROW_INTEGERS[code])  # type: ignore[no-any-return]
    try:
        return ctx.foundation.element_type(onnx.helper.tensor_dtype_to_np_dtype(code))
    except (KeyError, LectError):
        raise UnsupportedError(f"the element type {name} is not supported") from None


def type_code(element: lect.ElementType) -> int:
    """The inverse of `element_type`."""
    for code, (width, _) in _NARROW_INTEGERS.items():
        if element.bits == width and element is element_type(code, element.ir_context):
            return code
    return onnx.helper.np_dtype_to_tensor_dtype(element.dtype)


def numpy_dtype(element: lect.ElementType) -> np.dtype[Any]:
    """The dtype that ONNX's own tools use for a type."""
    return onnx.helper.tensor_dtype_to_np_dtype(type_code(element))


def decode(
    tensor: TensorProto | onnx.SparseTensorProto, data: ExternalData, ctx: lect.IrContext
) -> tuple[Array, lect.ElementType]:
    """The elements of a tensor, as a read-only array that shares a file's bytes where it can."""
    if any(extent < 0 for extent in tensor.dims):
        raise LectError(f"it has the shape {list(tensor.dims)}")
    try:
        if isinstance(tensor, TensorProto):
            element = element_type(tensor.data_type, ctx)
            array = _dense(tensor, element, data)
        else:
            values, element = decode(tensor.values, data, ctx)
            array = _scattered(values, decode(tensor.indices, data, ctx)[0], tuple(tensor.dims))
    except (ValueError, IndexError, TypeError):
        raise LectError(f"its data does not fit its shape, {list(tensor.dims)}") from None
    array.flags.writeable = False
    return array, element


def packed_integers(
    tensor: TensorProto | onnx.SparseTensorProto, data: ExternalData, ctx: lect.IrContext
) -> lect.Tensor | None:
    """A constant that shares a file's bytes, for integers that lect packs just as ONNX does."""
    if not isinstance(tensor, TensorProto) or tensor.data_type not in _NARROW_INTEGERS:
        return None
    type = lect_builtin.TensorType.get(ctx, list(tensor.dims), element_type(tensor.data_type, ctx))
    raw = _raw(tensor, type.element_type, data)
    return None if raw is None else lect_builtin.packed_constant(np.frombuffer(raw, np.uint8), type)


def _raw(
    tensor: TensorProto, element: lect.ElementType, data: ExternalData
) -> bytes | memoryview | None:
    if tensor.data_location == TensorProto.EXTERNAL:
        bits = _PACKED_BITS.get(tensor.data_type, element.bits)
        return data.read(tensor, (math.prod(tensor.dims) * bits + 7) // 8)
    return tensor.raw_data if tensor.HasField("raw_data") else None


def _dense(tensor: TensorProto, element: lect.ElementType, data: ExternalData) -> Array:
    if (raw := _raw(tensor, element, data)) is not None:
        if tensor.data_type not in _PACKED_BITS:
            return np.frombuffer(raw, element.dtype).reshape(tensor.dims)
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(raw))
    return onnx.numpy_helper.to_array(tensor).astype(element.dtype, copy=False)


def _scattered(values: Array, indices: Array, shape: tuple[int, ...]) -> Array:
    if math.prod(shape) > _LARGEST_SPARSE:
        raise UnsupportedError(f"a sparse tensor may have at most {_LARGEST_SPARSE} elements")
    array = np.zeros(shape, values.dtype)
    if indices.ndim == 1:
        array.reshape(-1)[indices] = values
    else:
        array[tuple(indices.T)] = values
    return array
