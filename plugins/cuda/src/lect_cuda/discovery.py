"""Finds the calling thread's GPU."""

from __future__ import annotations

import ctypes
import functools

from lect import LectError
from lect_cuda.devices import Device


def current() -> Device:
    """The calling thread's device."""
    if not _has_driver():
        raise LectError("the target cuda needs an NVIDIA driver, and this machine has none")
    from lect_cuda.driver import current_device

    return current_device()


@functools.cache
def _has_driver() -> bool:
    """Asked first, since importing NVIDIA's packages takes a second."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
