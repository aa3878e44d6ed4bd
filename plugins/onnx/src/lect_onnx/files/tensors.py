"""ONNX's element types as lect's, and its tensors as arrays. No other module knows either."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import TensorProto

import lect
from lect import LectError
from lect_onnx.errors import UnsupportedError
from lect_onnx.files.external import ExternalData

Array: TypeAlias = np.ndarray[Any, Any]

_LARGEST_SPARSE = 1 << 28


def element_type(code: int, ctx: lect.IrContext) -> lect.ElementType:
    """The type for one of `TensorProto.DataType`."""
    try:
        return ctx.foundation.element_type(onnx.helper.tensor_dtype_to_np_dtype(code))
    except (KeyError, LectError):
        is_named = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if is_named else code
        raise UnsupportedError(f"the element type {name} is not supported") from None


def type_code(element: lect.ElementType) -> int:
    """The inverse of `element_type`."""
    return onnx.helper.np_dtype_to_tensor_dtype(element.dtype)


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


def _dense(tensor: TensorProto, element: lect.ElementType, data: ExternalData) -> Array:
    raw: bytes | memoryview
    if tensor.data_location == TensorProto.EXTERNAL:
        raw = data.read(tensor, math.prod(tensor.dims) * element.dtype.itemsize)
    elif tensor.HasField("raw_data"):
        raw = tensor.raw_data
    else:
        return onnx.numpy_helper.to_array(tensor)
    return np.frombuffer(raw, element.dtype).reshape(tensor.dims)


def _scattered(values: Array, indices: Array, shape: tuple[int, ...]) -> Array:
    if math.prod(shape) > _LARGEST_SPARSE:
        raise UnsupportedError(f"a sparse tensor may have at most {_LARGEST_SPARSE} elements")
    array = np.zeros(shape, values.dtype)
    if indices.ndim == 1:
        array.reshape(-1)[indices] = values
    else:
        array[tuple(indices.T)] = values
    return array
