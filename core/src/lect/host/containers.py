"""The host's shapes, vectors, tensors and maps of tensors."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self

import numpy as np

from lect.arrays.conversion import Array, as_array, check_unmasked
from lect.errors import LectError
from lect.files.mapping import detach_weights
from lect.formats import load, save
from lect.ir.context import IrContext
from lect.tracing.tensor import constant
from lect.tracing.trace import trace

NUMBER_DTYPES = [
    *(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (16, 32, 64)),
    np.dtype(np.float32),
    np.dtype(np.float64),
]
_DLPACK_HOST = 1, 3, 11  # The host's memory: pageable, and pinned by either GPU vendor's driver.


class TensorShape(tuple[int, ...]):
    """The extents of a tensor."""

    __slots__ = ()

    def __new__(cls, extents: Iterable[int] = ()) -> Self:
        try:
            shape = super().__new__(cls, map(operator.index, extents))
        except TypeError:
            raise LectError(f"a shape is a sequence of integers, not {extents!r:.60}") from None
        if any(extent < 0 for extent in shape):
            raise LectError(f"{list(shape)} is not a possible shape")
        return shape

    @property
    def rank(self) -> int:
        return len(self)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(tuple(self), dtype or np.int64)

    def __repr__(self) -> str:
        return f"TensorShape({list(self)})"


class _ArrayHolder:
    __slots__ = ("array",)

    array: Array

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype  # type: ignore[no-any-return]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)


class Vector(_ArrayHolder):
    """Numbers of one width, which it owns. Python's are int64 or float64 unless `dtype` says."""

    __slots__ = ()

    def __init__(self, numbers: Iterable[Any] = (), dtype: Any = None) -> None:
        check_unmasked(numbers, "the vector")
        try:
            given = numbers if hasattr(numbers, "__array__") else list(numbers)
            self.array = np.array(given, dtype)
            kept = self.dtype.kind == "f" or self.array.tolist() == list(np.array(given, object))
        except (TypeError, ValueError, OverflowError) as error:
            raise LectError(f"cannot make a vector of {numbers!r:.60}: {error}") from None
        if self.array.ndim != 1 or self.dtype not in NUMBER_DTYPES:
            raise LectError(f"a vector is a row of 16-, 32- or 64-bit numbers: {numbers!r:.60}")
        if not kept:
            raise LectError(f"{self.dtype} cannot hold {numbers!r:.60}")

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        return self.array[index]

    def __setitem__(self, index: Any, number: Any) -> None:
        check_unmasked(number, "the number")
        self.array[index] = number

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Vector):
            return self.dtype == other.dtype and np.array_equal(self.array, other.array)
        return self.array.tolist() == other if isinstance(other, list) else NotImplemented

    def __repr__(self) -> str:
        return f"Vector({self.array.tolist()}, {self.dtype.name!r})"


class DenseHostTensor(_ArrayHolder):
    """A tensor in the host's memory. `array` is a view of the buffer that it was made from."""

    __slots__ = ()

    def __init__(self, data: Any) -> None:
        self.array = as_array(data, "data").view()

    @classmethod
    def zeros(cls, shape: Iterable[int], dtype: Any = np.float32) -> Self:
        return cls(np.zeros(TensorShape(shape), dtype))

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self.array.shape)

    def __repr__(self) -> str:
        return f"<DenseHostTensor {self.dtype}{list(self.shape)}>"


class _OffHost(type):
    def __instancecheck__(cls, candidate: Any) -> bool:
        if hasattr(type(candidate), "__dlpack_device__"):
            return bool(candidate.__dlpack_device__()[0] not in _DLPACK_HOST)
        return hasattr(candidate, "__cuda_array_interface__")


class DeviceTensor(metaclass=_OffHost):
    """Any library's tensor in a device's memory, by DLPack or the CUDA array interface.

    A value holds such a tensor as it is. This class only names the kind.
    """


class TensorMap(MutableMapping[str, Any]):
    """Tensors by name. An array that is put in becomes a `DenseHostTensor` on the same buffer."""

    def __init__(self, tensors: Mapping[str, Any] | None = None) -> None:
        self._tensors: dict[str, Any] = {}
        self.update(tensors or {})

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, ctx: IrContext | None = None) -> Self:
        """The tensors of a `.safetensors` file, read-only."""
        program = load(path, ctx=ctx)
        for op in program:
            detach_weights(op)
        arrays = {name: value.constant for name, value in program.outputs.items()}
        if any(array is None for array in arrays.values()):
            raise LectError(f"{path} holds a computation, not tensors")
        return cls(arrays)

    def save(self, path: str | os.PathLike[str], *, ctx: IrContext | None = None) -> None:
        arrays = {name: as_array(tensor, name) for name, tensor in self.items()}
        save(trace(lambda: {name: constant(a) for name, a in arrays.items()}, ctx=ctx), path)

    def __getitem__(self, name: str) -> Any:
        return self._tensors[name]

    def __setitem__(self, name: str, tensor: Any) -> None:
        if not isinstance(name, str):
            raise LectError(f"the name of a tensor is a string, not {name!r:.60}")
        shared = isinstance(tensor, (DenseHostTensor, DeviceTensor))
        self._tensors[name] = tensor if shared else DenseHostTensor(as_array(tensor, name))

    def __delitem__(self, name: str) -> None:
        del self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"TensorMap({self._tensors})"
