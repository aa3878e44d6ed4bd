"""A launch of a plan on a GPU: a generated kernel, a matrix product, or a plugin's CUDA C."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from lect import LectError, sizes
from lect_cuda import codegen
from lect_cuda.devices import Device, KernelSource, Matrices, Product
from lect_cuda.geometry import BLOCK
from lect_kernel.experimental import Gemm
from lect_kernel.targets import KernelCode, KernelLaunch

_MOST_BLOCKS = 2**31 - 1
_BLAS_WORKSPACE = 32 << 20  # What NVIDIA recommends for Hopper; older GPUs use less of it.

Enqueue: TypeAlias = Callable[[Sequence[int], int, int, int], None]
"""Takes the addresses of the buffers, of the workspace and of the fault's word, and a stream."""


class Kernels:
    """The kernels of one executable, each loaded once."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._loaded: dict[KernelSource, Any] = {}

    def load(self, sources: Sequence[KernelSource]) -> None:
        missing = [source for source in dict.fromkeys(sources) if source not in self._loaded]
        self._loaded.update(zip(missing, self.device.load(missing), strict=True))

    def __getitem__(self, source: KernelSource) -> Any:
        if source not in self._loaded:
            self.load([source])
        return self._loaded[source]


@dataclass(frozen=True)
class Sized:
    """A launcher for given sizes."""

    enqueue: Enqueue
    workspace_bytes: int = 0


_NOTHING = Sized(lambda *_: None)


class Launcher(ABC):
    source: KernelSource | None = None
    can_fault = False

    @abstractmethod
    def sized(self, kernels: Kernels, symbols: Mapping[str, int]) -> Sized: ...


class Generated(Launcher):
    """Where sizes vary, the form with 64-bit indices is compiled when a call first needs it."""

    def __init__(self, code: KernelCode) -> None:
        self._code = code
        self._sources: dict[bool, KernelSource] = {}
        self._workspace = codegen.workspace_bytes(code)
        self.can_fault = codegen.can_fault(code)
        self.source = self._source(None)

    def _source(self, symbols: Mapping[str, int] | None) -> KernelSource:
        is_wide = codegen.needs_wide_indices(self._code, symbols)
        if is_wide not in self._sources:
            text = codegen.generate(self._code, "{name}", is_wide)
            name = "kernel_" + hashlib.sha256(text.encode()).hexdigest()[:16]
            self._sources[is_wide] = KernelSource(name, text.replace("{name}", name, 1))
        return self._sources[is_wide]

    def sized(self, kernels: Kernels, symbols: Mapping[str, int]) -> Sized:
        tasks = sizes.evaluate(self._code.tasks, symbols)
        if tasks <= 0:
            return _NOTHING
        grid = -(-tasks // BLOCK), 1, 1
        if grid[0] > _MOST_BLOCKS:
            raise LectError(f"a GPU cannot run a kernel of {tasks:,} threads")
        kernel, launch = kernels[self._source(symbols)], kernels.device.launch
        known = [*(symbols[name] for name in self._code.symbols), tasks]

        def enqueue(buffers: Sequence[int], workspace: int, fault: int, stream: int) -> None:
            launch(kernel, grid, (BLOCK, 1, 1), [*buffers, *known, workspace, fault], stream)

        return Sized(enqueue, sizes.evaluate(self._workspace, symbols))


class Handwritten(Launcher):
    def __init__(self, launch: KernelLaunch) -> None:
        assert launch.code.routine is not None
        self._arguments = launch.code.routine.arguments
        name, text = launch.code.routine.text
        self.source: KernelSource = KernelSource(name, text, generated=False)

    def sized(self, kernels: Kernels, symbols: Mapping[str, int]) -> Sized:
        x, y, z, width, height, depth, *known = (
            sizes.evaluate(a, symbols) for a in self._arguments
        )
        kernel, launch = kernels[self.source], kernels.device.launch

        def enqueue(buffers: Sequence[int], workspace: int, fault: int, stream: int) -> None:
            launch(kernel, (x, y, z), (width, height, depth), [*buffers, *known], stream)

        return Sized(enqueue) if min(x, y, z) > 0 else _NOTHING


class Multiplication(Launcher):
    """BLAS sees a row-major matrix as its transpose, so it is asked for `right.T @ left.T`."""

    def __init__(self, launch: KernelLaunch, allows_tf32: bool) -> None:
        assert launch.code.routine is not None
        self._arguments = launch.code.routine.arguments
        self._dtype = launch.outputs[0].type.element_type.dtype
        self._allows_tf32 = allows_tf32
        if self._dtype.name not in ("float16", "bfloat16", "float32", "float64"):
            raise launch.sources[0].error(f"gemm cannot multiply {self._dtype}", LectError)

    def sized(self, kernels: Kernels, symbols: Mapping[str, int]) -> Sized:
        gemm: Any = Gemm(*(sizes.evaluate(argument, symbols) for argument in self._arguments))
        device, count = kernels.device, gemm.batch * gemm.rows * gemm.columns
        if count == 0:
            return _NOTHING
        if gemm.depth == 0:
            size = count * self._dtype.itemsize
            return Sized(lambda buffers, _, __, stream: device.zero(buffers[2], size, stream))
        left_row = gemm.rows if gemm.left_transposed else gemm.depth
        right_row = gemm.depth if gemm.right_transposed else gemm.columns

        def enqueue(buffers: Sequence[int], workspace: int, fault: int, stream: int) -> None:
            left, right, result = buffers
            product = Product(
                m=gemm.columns,
                n=gemm.rows,
                k=gemm.depth,
                batch=gemm.batch,
                a=Matrices(right, right_row, gemm.right_stride, bool(gemm.right_transposed)),
                b=Matrices(left, left_row, gemm.left_stride, bool(gemm.left_transposed)),
                c=Matrices(result, gemm.columns, gemm.rows * gemm.columns),
                dtype=self._dtype.name,
                allows_tf32=self._allows_tf32,
                workspace=workspace,
                workspace_bytes=_BLAS_WORKSPACE,
            )
            device.multiply(product, stream)

        return Sized(enqueue, _BLAS_WORKSPACE)
