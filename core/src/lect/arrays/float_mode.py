"""Runs NumPy in IEEE 754's default floating-point mode, whatever mode the host's thread is in."""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# Variables, so that Python cannot compute with them ahead of time.
_SMALLEST_NORMAL, _NEGLIGIBLE = sys.float_info.min, math.ldexp(1, -60)
_FENV_BYTES = 64  # Room for a fenv_t on any system.


def in_default_float_mode(function: Callable[P, R]) -> Callable[P, R]:
    """Has it keep subnormal numbers and round to nearest. The host then has its own mode back."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        keeps_subnormals = _SMALLEST_NORMAL / 3 * 4 > _SMALLEST_NORMAL
        if keeps_subnormals and 1 + _NEGLIGIBLE == 1 - _NEGLIGIBLE:
            return function(*arguments, **keywords)
        libm, host = ctypes.CDLL(None), ctypes.create_string_buffer(_FENV_BYTES)
        # FE_DFL_ENV is a macro: an address on macOS, and -1 in glibc and musl.
        default = libm["_FE_DFL_ENV"] if sys.platform == "darwin" else ctypes.c_void_p(-1)
        libm.fegetenv(host)
        libm.fesetenv(default)
        try:
            return function(*arguments, **keywords)
        finally:
            libm.fesetenv(host)

    return call
