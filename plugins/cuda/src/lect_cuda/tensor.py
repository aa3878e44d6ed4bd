"""Tensors in a GPU's memory, and how those of the host and of other libraries become such."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np

import lect
from lect import InputError
from lect.host import DeviceTensor
from lect_cuda import discovery
from lect_cuda.devices import Device, KernelSource
from lect_cuda.geometry import BLOCK, PACKET_BYTES
from lect_cuda.interchange import DLPACK_CUDA, Description, capsule_of, describe
from lect_cuda.streams import DEFAULT, Allocation, current_stream


@dataclass(frozen=True, eq=False, repr=False)
class CudaTensor:
    """A row-major tensor on a GPU. Other libraries take it without a copy, by DLPack or the CUDA
    array interface. Make one with `to_device`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    _memory: Allocation
    _is_read_only: bool = False

    @classmethod
    def _empty(cls, device: Device, shape: Sequence[int], dtype: np.dtype[Any]) -> Self:
        size = math.prod(shape) * dtype.itemsize
        return cls(tuple(shape), dtype, Allocation.allocate(device, size, current_stream.get()))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def device(self) -> str:
        """The GPU that it is on, such as "cuda:0"."""
        return f"cuda:{self._memory.device.ordinal}"

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy on the host, once the work that writes this tensor is done."""
        memory, stream = self._memory, current_stream.get()
        array = np.empty(self.shape, self.dtype)
        memory.device.activate()
        memory.use_on(stream)
        if array.size:
            memory.device.copy(array.ctypes.data, memory.address, array.nbytes, stream.handle)
        memory.device.synchronize(stream.handle)
        return array

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("a CudaTensor is on the GPU; its method numpy() copies it to the host")

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._memory.device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(
                "a CudaTensor is on the GPU; its method numpy() copies it to the host"
            )
        self._memory.device.activate()
        memory = (copied(self) if copy else self)._memory
        if stream != -1:
            memory.show_to(stream or DEFAULT.handle)
        layout = self.shape, None, self.dtype, self._is_read_only and not copy
        return capsule_of(
            Description(memory.address, *layout, memory, memory.device.ordinal), max_version
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        memory = self._memory
        memory.device.activate()
        memory.show_to(memory.home.handle)
        return {
            "version": 3,
            "data": (memory.address, self._is_read_only),
            "shape": self.shape,
            "strides": None,
            "typestr": self.dtype.str,
            "stream": memory.home.handle,
        }

    def __repr__(self) -> str:
        return f"<CudaTensor {self.dtype}{list(self.shape)} on GPU {self._memory.device.ordinal}>"


def to_device(values: Any) -> CudaTensor:
    """A copy of an array on the current GPU. A tensor that is there already is not copied, unless
    it is strided or is not aligned to 16 bytes."""
    if is_on_device(values):
        return adopt(values, "values")
    return upload(discovery.current(), lect.as_array(values, "values"))


def is_on_device(value: Any) -> bool:
    return type(value) is not np.ndarray and isinstance(value, (CudaTensor, DeviceTensor))


def upload(device: Device, array: np.ndarray[Any, Any]) -> CudaTensor:
    array, stream = np.asarray(array, order="C"), current_stream.get().handle
    tensor = CudaTensor._empty(device, array.shape, array.dtype)
    if array.size:
        device.copy(tensor._memory.address, array.ctypes.data, array.nbytes, stream)
        device.synchronize(stream)  # From pinned memory, the copy would outlast this call.
    return tensor


def copied(tensor: CudaTensor) -> CudaTensor:
    result = CudaTensor._empty(tensor._memory.device, tensor.shape, tensor.dtype)
    copy_into(result, tensor)
    return result


def stacked(rows: Sequence[CudaTensor]) -> CudaTensor:
    first = rows[0]
    result = CudaTensor._empty(first._memory.device, (len(rows), *first.shape), first.dtype)
    for at, row in enumerate(rows):
        copy_into(result, row, at * first.nbytes)
    return result


def copy_into(destination: CudaTensor, source: CudaTensor, offset: int = 0) -> None:
    memory, stream = source._memory, current_stream.get()
    memory.use_on(stream)
    destination._memory.use_on(stream, writes=True)
    if source.nbytes:
        memory.device.copy(
            destination._memory.address + offset, memory.address, source.nbytes, stream.handle
        )


def resized(tensor: CudaTensor, axis: int, extent: int, kept: int) -> CudaTensor:
    """A new tensor with `extent` elements along an axis, of which the first `kept` are copied."""
    memory, shape, stream = tensor._memory, tensor.shape, current_stream.get()
    device, inner = memory.device, math.prod(shape[axis + 1 :]) * tensor.dtype.itemsize
    result = CudaTensor._empty(device, (*shape[:axis], extent, *shape[axis + 1 :]), tensor.dtype)
    if count := math.prod(shape[:axis]) * kept * inner:
        memory.use_on(stream)
        pitches = [n * inner for n in (kept, shape[axis], extent)]
        arguments, grid = (
            [memory.address, result._memory.address, count],
            (-(-count // BLOCK), 1, 1),
        )
        device.launch(
            _resize_kernel(device), grid, (BLOCK, 1, 1), arguments + pitches, stream.handle
        )
    return result


@functools.cache
def _resize_kernel(device: Device) -> Any:
    text = (
        'extern "C" __global__ void resize(\n'
        "    const u8 *from, u8 *to, i64 count, i64 width, i64 from_pitch, i64 to_pitch) {\n"
        f"  const i64 at = i64(blockIdx.x) * {BLOCK} + threadIdx.x;\n"
        "  const i64 row = at / width, column = at % width;\n"
        "  if (at < count) to[row * to_pitch + column] = from[row * from_pitch + column];\n}\n"
    )
    return device.load([KernelSource("resize", text)])[0]


def adopt(value: Any, name: str, device: Device | None = None, copies: bool = True) -> CudaTensor:
    """Any library's tensor on a GPU, as one that kernels can use on the current stream."""
    device, stream = device or discovery.current(), current_stream.get()
    if isinstance(value, CudaTensor):
        _require_on(device, value._memory.device.ordinal, name)
        return value
    try:
        given = describe(value, stream.handle)
    except (BufferError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name!r} cannot be read as a tensor on the GPU: {error}") from None
    if 0 in given.shape:
        return CudaTensor._empty(device, given.shape, given.dtype)
    ordinal = device.ordinal_of(given.address) if given.ordinal is None else given.ordinal
    _require_on(device, ordinal, name)
    if given.stream is not None and given.stream != stream.handle:
        device.wait(stream.handle, given.stream)
    dense = [
        math.prod(given.shape[k + 1 :]) * given.dtype.itemsize for k in range(len(given.shape))
    ]
    strides = given.strides or dense
    is_dense = all(n == 1 or a == b for n, a, b in zip(given.shape, strides, dense, strict=True))
    if is_dense and given.address % PACKET_BYTES == 0:
        memory = Allocation(device, given.address, stream, given.owner)
        return CudaTensor(given.shape, given.dtype, memory, given.is_read_only)
    if not copies:
        raise InputError(
            f"{name!r} would need a copy: bind takes contiguous tensors that are aligned to "
            f"{PACKET_BYTES} bytes"
        )
    return _gathered(device, given, strides)


def _require_on(device: Device, ordinal: int, name: str) -> None:
    if ordinal != device.ordinal:
        raise InputError(f"{name!r} is on GPU {ordinal}, and is needed on GPU {device.ordinal}")


def _gathered(device: Device, given: Description, strides: Sequence[int]) -> CudaTensor:
    """A row-major copy, made in the largest units that the tensor is aligned to."""
    result = CudaTensor._empty(device, given.shape, given.dtype)
    unit = math.gcd(given.address, given.dtype.itemsize, 8, *strides)
    axes = [*zip(given.shape, strides, strict=True), (given.dtype.itemsize // unit, unit)]
    axes = [axis for axis in axes if axis[0] != 1]
    count = result.nbytes // unit
    arguments = [given.address, result._memory.address, count, *(n for axis in axes for n in axis)]
    kernel, grid = _gather_kernel(device, len(axes), unit), (-(-count // BLOCK), 1, 1)
    device.launch(kernel, grid, (BLOCK, 1, 1), arguments, current_stream.get().handle)
    return result


@functools.cache
def _gather_kernel(device: Device, rank: int, unit: int) -> Any:
    word = f"u{8 * unit}"
    axes = "".join(f", i64 extent{axis}, i64 stride{axis}" for axis in range(rank))
    steps = "".join(
        f"  from += rest % extent{axis} * stride{axis}, rest /= extent{axis};\n"
        for axis in reversed(range(rank))
    )
    text = (
        f'extern "C" __global__ void gather(const u8 *from, {word} *to, i64 count{axes}) {{\n'
        f"  const i64 at = i64(blockIdx.x) * {BLOCK} + threadIdx.x;\n"
        f"  if (at >= count) return;\n"
        f"  i64 rest = at;\n{steps}"
        f"  to[at] = *(const {word} *)from;\n}}\n"
    )
    return device.load([KernelSource("gather", text)])[0]
