"""Memory for outputs, arenas and prepared weights."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import math
import mmap
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from lect import LectError, ShapedType
from lect_kernel.targets import ALIGNMENT, byte_count

Array: TypeAlias = np.ndarray[Any, Any]

_HUGE_PAGE = 2 << 20


def aligned_empty(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    try:
        raw = np.empty(size + ALIGNMENT, np.uint8)
        # NumPy's own ways to an address take several times as long.
        address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))
        return np.ndarray(shape, dtype, raw, -address % ALIGNMENT)
    except (MemoryError, ValueError):
        raise LectError(f"there is not enough memory for a buffer of {size:,} bytes") from None


def lasting_bytes(size: int) -> Array:
    """Memory that every call runs through. Huge pages spare it misses in the TLB."""
    if size >= _HUGE_PAGE // 2 and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError, OverflowError):
            # Only whole, aligned ones can be had. What is never touched takes no memory.
            mapping = mmap.mmap(-1, size + -size % _HUGE_PAGE + _HUGE_PAGE, mmap.MAP_PRIVATE)
            mapping.madvise(mmap.MADV_HUGEPAGE)
            raw = np.frombuffer(mapping, np.uint8)
            return raw[-raw.ctypes.data % _HUGE_PAGE :][:size]
    return aligned_empty([size], np.dtype(np.uint8))


def side_by_side(types: Sequence[ShapedType]) -> list[Array]:
    """Arrays for static buffers, in one lasting block: few would fill a huge page alone."""
    room = [int(size + -size % ALIGNMENT) for size in map(byte_count, types)]
    block, starts = lasting_bytes(sum(room)), itertools.accumulate(room, initial=0)
    return [
        np.ndarray([*map(int, type.shape)], type.element_type.dtype, block, start)
        for type, start in zip(types, starts, strict=False)
    ]
