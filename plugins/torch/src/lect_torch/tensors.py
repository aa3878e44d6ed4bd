"""Tensors as arrays and back, over the same memory."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import torch

from lect import LectError

Array: TypeAlias = np.ndarray[Any, Any]

_COMMON_DTYPE_NAMES = (
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
)
_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_DTYPES = {getattr(torch, name): np.dtype(name) for name in _COMMON_DTYPE_NAMES} | {
    torch.bfloat16: _BFLOAT16
}


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in _DTYPES:
        raise LectError(f"tensors of {dtype} are not supported")
    return _DTYPES[dtype]


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    for theirs, ours in _DTYPES.items():
        if ours == dtype:
            return theirs
    raise LectError(f"tensors of {dtype} are not supported")


def to_array(tensor: torch.Tensor) -> Array:
    """By DLPack, since `Tensor.numpy` would forbid the owner ever to resize the tensor."""
    tensor = tensor.detach().resolve_neg()
    is_bfloat16 = tensor.dtype is torch.bfloat16
    array: Array = np.from_dlpack(tensor.view(torch.int16) if is_bfloat16 else tensor)
    return array.view(_BFLOAT16) if is_bfloat16 else array


def to_tensor(array: Array) -> torch.Tensor:
    if array.dtype == _BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes from the outermost in memory to the innermost: 0, 2, 3, 1 for channels-last."""
    # Comparing symbolic strides would add guards to the graph, so this reads the example's.
    shape, strides = (
        [n.node.hint if isinstance(n, torch.SymInt) else n for n in numbers]
        for numbers in (tensor.shape, tensor.stride())
    )
    if not all(strides):
        return list(range(tensor.ndim))
    long = [axis for axis, extent in enumerate(shape) if extent != 1]
    ordered = iter(sorted(long, key=lambda axis: -strides[axis]))
    return [next(ordered) if axis in long else axis for axis in range(tensor.ndim)]


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
