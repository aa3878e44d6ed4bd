"""Stand-ins for libcuda and libcublas, so that lect's driver layer and NVIDIA's Python packages
can run without a GPU. Each function passes its work to the emulator.

    pytest -p cuda_emulator.libraries tests/cuda

Their signatures are those of NVIDIA's headers. What a real driver does, they cannot show.
"""

import ctypes
import itertools
import os
import sys
import threading
import time
import traceback
from ctypes import c_int, c_int64, c_uint

import pytest

from cuda_emulator import Emulator
from cuda_emulator.toolchain import gxx
from lect import LectError
from lect_cuda import nvrtc
from lect_cuda.devices import Matrices, Product

OUT_OF_MEMORY, UNKNOWN = 2, 999
CONTEXT, POOL = 0x1000, 0x2000
ATTRIBUTES = {75: 9, 76: 0, 115: 1}  # Compute capability 9.0, and memory pools.
DTYPES = {0: "float32", 1: "float64", 2: "float16", 14: "bfloat16"}
COMPUTE_32F, COMPUTE_64F, COMPUTE_TF32 = 68, 70, 77
DRIVER = ["cuGetProcAddress_v2", "cuDriverGetVersion"]
BLAS = [
    "cublasCreate_v2",
    "cublasSetMathMode",
    "cublasSetStream_v2",
    "cublasSetWorkspace_v2",
    "cublasGemmStridedBatchedEx_64",
]
HARMLESS = [
    "cuInit",
    "cuDevicePrimaryCtxRelease",
    "cuStreamDestroy",
    "cuEventDestroy",
    "cuLibraryUnload",
    "cuMemPoolGetAttribute",
    "cuMemPoolSetAttribute",
    "cuGraphDestroy",
    "cuGraphExecDestroy",
    "cublasSetMathMode",
    "cuThreadExchangeStreamCaptureMode",
    "cuCtxGetStreamPriorityRange",
    "cuGraphRetainUserObject",
    "cuGraphReleaseUserObject",
    "cuUserObjectRelease",
]
Function = ctypes.CFUNCTYPE(c_int, *[c_int64] * 24)


def put(address, value, type=c_int64):
    type.from_address(address).value = value


def low(word):
    """An argument of 32 bits, whose register holds anything above them."""
    return c_int(word).value


class LaunchConfig(ctypes.Structure):
    _fields_ = (("extents", c_uint * 6), ("shared", c_uint), ("stream", c_int64))


class Libraries:
    def __init__(self, emulator):
        self.gpu, self.sources = emulator, {}
        self.objects, self.capturing, self.contexts = {}, {}, {}
        self._handles, self._functions = itertools.count(0x10000, 16), {}

    def install(self):
        """Loads libraries of the real ones' names, which NVIDIA's packages then find."""
        for file, names in ("libcuda.so.1", DRIVER), ("libcublas.so.13", BLAS):
            path = self.gpu.toolchain.folder / file
            words = [f"a{k}" for k in range(24)]
            declared = ", ".join(f"long {word}" for word in words)
            text = "".join(
                f'extern "C" {{ int (*to_{name})({declared});\n'
                f"int {name}({declared}) {{ return to_{name}({', '.join(words)}); }} }}\n"
                for name in names
            )
            gxx("-shared", f"-Wl,-soname,{file}", "-o", path, "-x", "c++", "-", text=text)
            library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
            for name in names:
                c_int64.in_dll(library, f"to_{name}").value = self.address_of(name)

    def address_of(self, name):
        def call(*words):
            if name in HARMLESS:
                return 0
            try:
                method = getattr(self, name)
                return method(*words[: method.__code__.co_argcount - 1]) or 0
            except Exception:
                traceback.print_exc()
                return UNKNOWN

        function = self._functions.setdefault(name, Function(call))
        return ctypes.cast(function, ctypes.c_void_p).value

    def new(self, out, value=None):
        self.objects[handle := next(self._handles)] = value
        put(out, handle)

    def queue(self, stream):
        assert self.contexts.get(threading.get_ident()), "no context is current"
        return self.capturing.get(stream, stream or 1)

    def cuGetProcAddress_v2(self, name, out):
        put(out, self.address_of(ctypes.string_at(name).decode()))

    def cuGetErrorName(self, error, out):
        put(out, ctypes.cast(b"an error of the stand-in", ctypes.c_void_p).value)

    cuGetErrorString = cuGetErrorName

    def cuDriverGetVersion(self, out):
        put(out, 13000, c_int)

    def cuDeviceGetCount(self, out):
        put(out, 1, c_int)

    def cuDeviceGetAttribute(self, out, attribute):
        put(out, ATTRIBUTES[low(attribute)], c_int)

    def cuDevicePrimaryCtxRetain(self, out):
        put(out, CONTEXT)

    def cuCtxSetCurrent(self, context):
        self.contexts[threading.get_ident()] = context

    def cuCtxGetCurrent(self, out):
        put(out, self.contexts.get(threading.get_ident(), 0))

    def cuCtxGetDevice(self, out):
        put(out, 0, c_int)

    def cuStreamGetCtx(self, stream, out):
        put(out, CONTEXT)

    def cuDeviceGetMemPool(self, out):
        put(out, POOL)

    def cuMemAllocFromPoolAsync(self, out, size, pool, stream):
        try:
            address, self.objects[address] = self.gpu.allocate(size, self.queue(stream))
        except LectError:
            return OUT_OF_MEMORY
        return put(out, address)

    def cuMemFreeAsync(self, address):
        self.objects.pop(address)()

    def cuPointerGetAttribute(self, out, attribute, address):
        put(out, self.gpu.ordinal_of(address), c_int)

    def cuMemcpyAsync(self, destination, source, size, stream):
        self.gpu.copy(destination, source, size, self.queue(stream))

    def cuMemsetD8Async(self, address, value, size, stream):
        assert value % 256 == 0
        self.gpu.zero(address, size, self.queue(stream))

    def cuLibraryLoadData(self, out, code):
        assert ctypes.string_at(code, 4) == b"\x7fELF"
        self.new(out)

    def cuLibraryGetKernel(self, out, library, name):
        source = self.sources[ctypes.string_at(name).decode()]
        parameters = source.text.partition(f"{source.name}(")[2].partition(")")[0]
        self.new(out, (self.gpu.load([source])[0], parameters.count(",") + 1))

    def cuLaunchKernelEx(self, config, kernel, parameters):
        config, (function, count) = LaunchConfig.from_address(config), self.objects[kernel]
        places = (c_int64 * count).from_address(parameters)
        arguments = [c_int64.from_address(place).value for place in places]
        grid, block = config.extents[:3], config.extents[3:]
        self.gpu.launch(function, grid, block, arguments, self.queue(config.stream))

    def cuStreamCreateWithPriority(self, out):
        self.new(out)

    cuEventCreate = cuUserObjectCreate = cuStreamCreateWithPriority

    def cuStreamSynchronize(self, stream):
        self.gpu.synchronize(self.queue(stream))

    def cuEventRecord(self, event, stream):
        self.objects[event] = self.queue(stream), time.perf_counter()

    def cuEventElapsedTime(self, out, start, end):
        put(out, 1000 * (self.objects[end][1] - self.objects[start][1]), ctypes.c_float)

    def cuStreamWaitEvent(self, stream, event):
        self.gpu.wait(self.queue(stream), self.objects[event][0])

    def cuStreamBeginCapture(self, stream):
        self.capturing[stream] = self.objects[stream] = []  # The graph's handle is the stream's.

    def cuStreamIsCapturing(self, stream, out):
        put(out, stream in self.capturing, c_int)

    def cuStreamGetCaptureInfo(self, stream, status, identity, graph):
        put(status, stream in self.capturing, c_int)
        if graph:
            put(graph, stream)

    def cuStreamEndCapture(self, stream, out):
        del self.capturing[stream]
        put(out, stream)

    def cuGraphInstantiateWithParams(self, out, graph):
        self.new(out, self.objects[graph])

    def cuGraphLaunch(self, graph, stream):
        self.gpu.replay(self.objects[graph], self.queue(stream))

    def cublasCreate_v2(self, out):
        self.new(out, {})

    def cublasSetStream_v2(self, handle, stream):
        self.objects[handle] = {"stream": stream}

    def cublasSetWorkspace_v2(self, handle, address, size):
        self.objects[handle]["workspace"] = address, size

    def cublasGemmStridedBatchedEx_64(
        self, handle, transpose_a, transpose_b, m, n, k, alpha, a, a_type, a_leading, a_stride,
        b, b_type, b_leading, b_stride, beta, c, c_type, c_leading, c_stride, batch, compute,
    ):  # fmt: skip
        (dtype,), state = (
            {DTYPES[low(type)] for type in (a_type, b_type, c_type)},
            self.objects[handle],
        )
        assert (low(compute) == COMPUTE_64F) == (dtype == "float64")
        assert low(compute) in (COMPUTE_32F, COMPUTE_64F, COMPUTE_TF32)
        scalar = ctypes.c_double if dtype == "float64" else ctypes.c_float
        assert [scalar.from_address(factor).value for factor in (alpha, beta)] == [1, 0]
        operands = (
            Matrices(a, a_leading, a_stride, low(transpose_a) == 1),
            Matrices(b, b_leading, b_stride, low(transpose_b) == 1),
            Matrices(c, c_leading, c_stride),
        )
        is_tf32 = low(compute) == COMPUTE_TF32
        product = Product(m, n, k, batch, *operands, dtype, is_tf32, *state["workspace"])
        self.gpu.multiply(product, self.queue(state["stream"]))


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main():
    libraries, cubin = Libraries(Emulator()), nvrtc.cubin

    def remembering(source, architecture):
        libraries.sources[source.name] = source
        return cubin(source, architecture)

    libraries.install()
    nvrtc.cubin = remembering
    status = yield
    libraries.gpu.toolchain.close()
    sys.stdout.flush()
    os._exit(status)  # NVIDIA's destructors would call back into an interpreter that is gone.
