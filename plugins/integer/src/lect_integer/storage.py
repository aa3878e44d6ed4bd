"""Integers as bytes, laid out as constants are in memory and in files."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

import lect_builtin
from lect import LectError, as_array
from lect_integer.types import IntegerType


def pack(values: Any, element: IntegerType) -> np.ndarray[Any, Any]:
    """The bytes of an array of integers. Element i starts at bit `i * width`, lowest bit first."""
    _check_type(element)
    # Left to itself, NumPy makes floats of a list with integers on both sides of 2 ** 63.
    array = values if isinstance(values, np.ndarray) else np.array(values, object)
    if type(array) is not np.ndarray:
        array = as_array(array, "values")
    if array.dtype.kind not in "iu" and not all(isinstance(v, Integral) for v in array.flat):
        raise LectError(f"only integers can be packed as {element}")
    element.check_values(array)
    return lect_builtin.pack(array, element)


def unpack(packed: Any, element: IntegerType, shape: int | Sequence[int]) -> np.ndarray[Any, Any]:
    """The inverse of `pack`: an array of the type's `dtype`."""
    _check_type(element)
    data = (
        np.frombuffer(packed, np.uint8) if isinstance(packed, bytes) else as_array(packed, "packed")
    )
    extents = list(shape) if isinstance(shape, Sequence) else [shape]
    if min(extents, default=0) < 0:
        raise LectError(f"{extents} is not a possible shape")
    count = math.prod(extents)
    wanted = (count * element.width + 7) // 8
    if data.dtype != np.uint8 or data.size != wanted:
        raise LectError(
            f"{count} elements of {element} are {wanted} of uint8, not {data.size} of {data.dtype}"
        )
    return lect_builtin.unpack(data.reshape(-1), count, element).reshape(extents)


def _check_type(element: object) -> None:
    if not isinstance(element, IntegerType):
        raise LectError(f"packing needs an IntegerType, not {element!r:.60}")
