"""DLPack and the CUDA array interface: how libraries describe their tensors to each other."""

from __future__ import annotations

import ctypes
import types
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

DLPACK_CUDA = 2
_DLPACK_MANAGED = 13
_READ_ONLY = 1
_VERSION = 1, 1
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_NAMED_CODES = {
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
_CODE_OF: dict[np.dtype[Any], int] = {
    **{dtype: _CODES[dtype.kind] for dtype in map(np.dtype, "?bBhHiIlLefdFD")},
    **{np.dtype(getattr(ml_dtypes, name)): code for name, code in _NAMED_CODES.items()},
}


@dataclass(frozen=True)
class Description:
    """A tensor of another library. `strides` are in bytes, and None if it is row-major.

    `stream` is where its work is queued, unless that has been waited for. `owner` keeps it alive.
    """

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    dtype: np.dtype[Any]
    is_read_only: bool
    owner: object
    ordinal: int | None = None
    stream: int | None = None


class _DlTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DlTensor),
    )


# Prototypes of our own, since those of `ctypes.pythonapi` belong to the whole process.
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _opened(capsule: object) -> tuple[_DlTensor, int]:
    """The tensor in a capsule, and its flags."""
    name = _name_of(capsule)
    if name == b"dltensor":
        return _DlTensor.from_address(_pointer_of(capsule, name)), 0
    versioned = _Versioned.from_address(_pointer_of(capsule, b"dltensor_versioned"))
    if versioned.version[0] != _VERSION[0]:
        raise BufferError(f"it is of version {versioned.version[0]} of DLPack")
    return versioned.tensor, versioned.flags


def describe(value: Any, stream: int) -> Description:
    """A tensor on a GPU, for use on `stream`. Raises what its library does, or a `BufferError`."""
    if not hasattr(value, "__dlpack__"):
        return _from_array_interface(value)
    if value.__dlpack_device__()[0] not in (DLPACK_CUDA, _DLPACK_MANAGED):
        raise BufferError("it is on a device of another kind")
    if hasattr(value, "is_neg") and value.is_neg():  # DLPack cannot carry torch's lazy negation.
        raise BufferError("its negative bit is set; call resolve_neg() on it")
    try:
        capsule = value.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # A library from before DLPack had versions.
        capsule = value.__dlpack__(stream=stream)
    # The capsule is left unclaimed, so that it lets go of the tensor when it is itself dropped.
    tensor, flags = _opened(capsule)
    dtype, axes = _dtype(tensor), range(tensor.ndim)
    return Description(
        (tensor.data or 0) + tensor.byte_offset,
        tuple(tensor.shape[axis] for axis in axes),
        tuple(tensor.strides[axis] * dtype.itemsize for axis in axes) if tensor.strides else None,
        dtype,
        bool(flags & _READ_ONLY),
        capsule,
        ordinal=tensor.device_id,
    )


def _dtype(tensor: _DlTensor) -> np.dtype[Any]:
    for dtype, code in _CODE_OF.items():
        if (code, 8 * dtype.itemsize, 1) == (tensor.code, tensor.bits, tensor.lanes):
            return dtype
    raise BufferError(f"its elements are of DLPack's kind {tensor.code}, of {tensor.bits} bits")


def _from_array_interface(value: Any) -> Description:
    interface = value.__cuda_array_interface__
    dtype = np.dtype(interface["typestr"])
    if interface.get("mask") is not None or not dtype.isnative or dtype.kind not in _CODES:
        raise BufferError(f"it has a mask, or elements of the type {interface['typestr']}")
    address, is_read_only = interface["data"]
    shape, strides = tuple(interface["shape"]), interface.get("strides")
    return Description(
        address, shape, strides, dtype, is_read_only, value, stream=interface.get("stream")
    )


def capsule_of(tensor: Description, max_version: tuple[int, int] | None) -> object:
    """A row-major tensor as a capsule of DLPack.

    NumPy makes it, from an array at that address which is never read, and so takes care of its
    life. Only the device and the kind of the elements are then put right.
    """
    dtype = tensor.dtype
    code = _CODE_OF.get(dtype)
    if code is None:
        raise BufferError(f"DLPack has no type for {dtype}")
    interface = {
        "version": 3,
        "data": (tensor.address or 1, tensor.is_read_only),  # NumPy refuses a null pointer.
        "shape": tensor.shape,
        "typestr": f"u{dtype.itemsize}" if dtype.name in _NAMED_CODES else dtype.str,
    }
    holder = types.SimpleNamespace(__array_interface__=interface, owner=tensor.owner)
    capsule = np.asarray(holder).__dlpack__(max_version=max_version)
    inside, _ = _opened(capsule)
    inside.data, inside.code = tensor.address, code
    inside.device_type, inside.device_id = DLPACK_CUDA, tensor.ordinal
    return capsule
