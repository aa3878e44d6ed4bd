"""CUDA C to a cubin. This needs no driver.

It is never PTX, which a driver refuses if it is older than the NVRTC that wrote it.
"""

from __future__ import annotations

import functools

from cuda import core, pathfinder
from cuda.bindings import nvrtc

from lect import LectError
from lect_cuda.codegen import prelude
from lect_cuda.devices import KernelSource
from lect_kernel.targets import cached


def cubin(source: KernelSource, arch: str) -> bytes:
    """The machine code for an architecture such as "sm_80", from the cache if it is there."""
    text = prelude() + source.text if source.generated else source.text
    headers = None if source.generated else header_folder()

    def build() -> bytes:
        options = core.ProgramOptions(
            name=f"{source.name}.cu",
            arch=arch,
            std="c++17",
            include_path=headers,
            minimal=source.generated,
        )
        try:
            return bytes(core.Program(text, "c++", options).compile("cubin").code)
        except core.CUDAError as error:
            raise LectError(f"NVRTC cannot compile {source.name} for {arch}: {error}") from None

    return cached([text, arch, headers or "", _version()], build)


@functools.cache
def header_folder() -> str | None:
    """Where `cuda_fp16.h` and `cuda_bf16.h` are: in NVIDIA's wheel, before any toolkit."""
    return pathfinder.find_nvidia_header_directory("cudart")  # type: ignore[no-any-return]


@functools.cache
def _version() -> str:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise LectError(f"cannot load NVRTC: {error}") from None
    return f"NVRTC {major}.{minor}"
