"""Finds the calling thread's GPU, or the reason why there is none."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os

from lect import LectError
from lect_cuda.devices import Device, require_capability


def check_usable() -> None:
    """Raises a `LectError` if the target cannot work here.

    It asks NVML and not CUDA, which a forked child cannot use once its parent has initialised it.
    """
    _check_installation()
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()[:1] in ("", "-"):
        raise LectError("the target cuda finds no GPU: CUDA_VISIBLE_DEVICES hides all")
    if (capabilities := _capabilities()) is not None:
        if not capabilities:
            raise LectError("the target cuda finds no GPU")
        require_capability(max(capabilities))


def current() -> Device:
    """The calling thread's device, with its context made current."""
    _check_installation()
    from lect_cuda.driver import current_device

    return current_device()


def _check_installation() -> None:
    if not _has_driver():
        raise LectError("the target cuda needs an NVIDIA driver, and this machine has none")
    try:
        importlib.import_module("lect_cuda.driver")
    except (ImportError, AttributeError) as error:
        raise LectError(
            f"the target cuda needs cuda-core and nvmath-python as lect-cuda requires: {error}"
        ) from error


@functools.cache
def _has_driver() -> bool:
    """Asked first, since importing NVIDIA's packages takes a second."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@functools.cache
def _capabilities() -> list[tuple[int, int]] | None:
    """The compute capability of each GPU. None where the driver has no NVML, as on Jetson."""
    from cuda.bindings import nvml

    try:
        nvml.init_v2()
        handles = map(nvml.device_get_handle_by_index_v2, range(nvml.device_get_count_v2()))
        capabilities = [nvml.device_get_cuda_compute_capability(handle) for handle in handles]
        nvml.shutdown()
    except (nvml.NvmlError, RuntimeError):
        return None
    return capabilities
