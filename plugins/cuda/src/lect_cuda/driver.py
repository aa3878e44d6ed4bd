"""A real GPU, through NVIDIA's packages. Nothing here decides anything: it passes calls on."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np
from cuda import core
from cuda.bindings import driver
from nvmath import CudaDataType
from nvmath.bindings import cublas

from lect import LectError
from lect_cuda import nvrtc
from lect_cuda.devices import Device, Extent3, KernelSource, Product, require_capability
from lect_cuda.streams import DEFAULT

P = ParamSpec("P")
T = TypeVar("T")

# Named here, so that a cuda.core too old to have them fails at once, and not within a handler.
_FAILURES = core.CUDAError, cublas.cuBLASError, RuntimeError
_OUT_OF_MEMORY = core.CUDAOutOfMemoryError
_DATA_TYPES = {
    "float16": CudaDataType.CUDA_R_16F,
    "bfloat16": CudaDataType.CUDA_R_16BF,
    "float32": CudaDataType.CUDA_R_32F,
    "float64": CudaDataType.CUDA_R_64F,
}


def _reported(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except _FAILURES as error:
            raise LectError(f"CUDA failed in {function.__name__}: {error}") from error

    return call


def _checked(status: Any, *results: Any) -> Any:
    """The result of a function of `cuda.bindings.driver`, which gives its status first."""
    if status != driver.CUresult.CUDA_SUCCESS:
        raise core.CUDAError(status.name)
    return results[0] if results else None


def _stream(handle: int) -> core.Stream:
    return (
        core.LEGACY_DEFAULT_STREAM if handle == DEFAULT.handle else core.Stream.from_handle(handle)
    )


def current_device() -> Device:
    try:
        ordinal = core.Device().device_id
    except (core.CUDAError, RuntimeError, ValueError) as error:
        raise LectError(f"the target cuda finds no GPU that it can use: {error}") from None
    device = _gpu(ordinal)
    device.activate()
    return device


class Gpu(Device):
    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        require_capability(tuple(self._device.compute_capability))
        # cuda.core never unloads a module, so loading a kernel again would leak the first.
        self._kernels: dict[KernelSource, Any] = {}
        self._blas_lock = threading.Lock()  # Its handle holds the stream and the workspace.

    @property
    def _device(self) -> core.Device:
        return core.Device(self.ordinal)  # Not kept, since each thread has its own.

    @functools.cached_property
    def _blas(self) -> int:
        handle: int = cublas.create()
        # Otherwise the parts of a long sum of narrow floats may be added up in their own type.
        cublas.set_math_mode(handle, cublas.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)
        return handle

    @_reported
    def activate(self) -> None:
        self._device.set_current()

    @_reported
    def load(self, sources: Sequence[KernelSource]) -> list[Any]:
        arch = f"sm_{self._device.arch}"
        for source in sources:
            if source not in self._kernels:
                module = core.ObjectCode.from_cubin(nvrtc.cubin(source, arch))
                self._kernels[source] = module.get_kernel(source.name)
        return [self._kernels[source] for source in sources]

    @_reported
    def allocate(self, size: int, stream: int) -> tuple[int, Callable[[], None]]:
        try:
            buffer = self._device.allocate(size, stream=_stream(stream))
        except _OUT_OF_MEMORY:
            raise LectError(f"the GPU has not enough memory left for {size:,} bytes") from None
        return int(buffer.handle), buffer.close

    @_reported
    def ordinal_of(self, address: int) -> int:
        attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(_checked(*driver.cuPointerGetAttribute(attribute, address)))

    @_reported
    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        _checked(*driver.cuMemcpyAsync(destination, source, size, stream))

    @_reported
    def zero(self, address: int, size: int, stream: int) -> None:
        _checked(*driver.cuMemsetD8Async(address, 0, size, stream))

    @_reported
    def launch(
        self, kernel: Any, grid: Extent3, block: Extent3, arguments: Sequence[int], stream: int
    ) -> None:
        # A Python int is passed as 64 bits.
        core.launch(_stream(stream), core.LaunchConfig(grid=grid, block=block), kernel, *arguments)

    @_reported
    def multiply(self, product: Product, stream: int) -> None:
        data = _DATA_TYPES[product.dtype]
        compute, scalar = cublas.ComputeType.COMPUTE_32F, "float32"
        if product.dtype == "float64":
            compute, scalar = cublas.ComputeType.COMPUTE_64F, "float64"
        elif product.dtype == "float32" and product.allows_tf32:
            compute = cublas.ComputeType.COMPUTE_32F_FAST_TF32
        alpha, beta = np.ones(1, scalar), np.zeros(1, scalar)
        a, b, c = (
            (m.address, data, m.leading, m.stride) for m in (product.a, product.b, product.c)
        )
        with self._blas_lock:
            cublas.set_stream(self._blas, stream)  # This resets the workspace, so it goes first.
            cublas.set_workspace(self._blas, product.workspace, product.workspace_bytes)
            cublas.gemm_strided_batched_ex_64(
                self._blas,
                cublas.Operation.T if product.a.transposed else cublas.Operation.N,
                cublas.Operation.T if product.b.transposed else cublas.Operation.N,
                *(product.m, product.n, product.k),
                *(alpha.ctypes.data, *a, *b, beta.ctypes.data, *c),
                product.batch,
                compute,
                cublas.GemmAlgo.DEFAULT,
            )

    @_reported
    def capture(self, enqueue: Callable[[int], None]) -> Callable[[int], None]:
        builder = self._device.create_graph_builder().begin_building("relaxed")
        try:
            enqueue(int(builder.stream.handle))
            graph = builder.end_building().complete()
        finally:
            builder.close()

        @_reported
        def replay(stream: int) -> None:
            graph.launch(_stream(stream))

        return replay

    @_reported
    def time(self, enqueues: Sequence[Callable[[int], None]], stream: int) -> list[float]:
        queue, timed = _stream(stream), core.EventOptions(timing_enabled=True)
        events = [queue.record(options=timed)]
        for enqueue in enqueues:
            enqueue(stream)
            events.append(queue.record(options=timed))
        queue.sync()
        return [(end - start) / 1000 for start, end in itertools.pairwise(events)]

    @_reported
    def wait(self, stream: int, other: int) -> None:
        _stream(stream).wait(_stream(other))

    @_reported
    def synchronize(self, stream: int) -> None:
        _stream(stream).sync()


_gpu = functools.cache(Gpu)
