"""What building a library and loading one must agree on."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import numpy as np

from lect import LectError

API_VERSION = 1
_FLOAT8 = "e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"
_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"} | {
    code: f"float8_{name}" for code, name in enumerate(_FLOAT8, 7)
}


def weights_path(library: Path) -> Path:
    return library.with_suffix(".weights")


def dtype_name(code: int, bits: int) -> str:
    """Of one of DLPack's types."""
    return _NAMES[code].format(bits)


@functools.cache
def dlpack_type(dtype: np.dtype[Any]) -> tuple[int, int, int]:
    """Its code, bits and lanes."""
    bits = 8 * dtype.itemsize
    for code in _NAMES:
        if dtype_name(code, bits) == dtype.name:
            return code, bits, 1
    raise LectError(f"DLPack has no type for {dtype}")
