"""Runs NumPy in IEEE 754's default floating-point mode, whatever mode the host's thread is in."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Variables, so that Python cannot compute with them ahead of time.
_SMALLEST_NORMAL, _NEGLIGIBLE = sys.float_info.min, math.ldexp(1, -60)
_FENV_BYTES = 64  # Room for a fenv_t on any system.


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Keeps subnormal numbers and rounds to nearest. Afterwards the host has its own mode back."""
    keeps_subnormals = _SMALLEST_NORMAL / 3 * 4 > _SMALLEST_NORMAL
    if keeps_subnormals and 1 + _NEGLIGIBLE == 1 - _NEGLIGIBLE:
        yield
        return
    libm, host = ctypes.CDLL(None), ctypes.create_string_buffer(_FENV_BYTES)
    # FE_DFL_ENV is a macro: an address on macOS, and -1 in glibc and musl.
    default = libm["_FE_DFL_ENV"] if sys.platform == "darwin" else ctypes.c_void_p(-1)
    libm.fegetenv(host)
    libm.fesetenv(default)
    try:
        yield
    finally:
        libm.fesetenv(host)
