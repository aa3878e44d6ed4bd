"""NumPy kernels for the ops whose sizes depend on data."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
from lect import LectError
from lect_nn_ops.ops import dynamic


def define_sizes(values: Any) -> Any:
    if (values < 0).any():
        raise LectError(f"sizes cannot be negative, but these are {values.tolist()}")
    return np.empty([*values.tolist(), 0], np.bool_)


def nonzero(x: Any) -> Any:
    return np.argwhere(x != 0).T.astype(np.int64)


def unique(x: Any, *, axis: int, sort: bool) -> tuple[Any, ...]:
    # NumPy cannot compare whole slices of the types that it does not define itself.
    comparable = x.astype(np.float32) if x.dtype.kind == "V" else x
    along = None if x.ndim == 1 else axis  # Older NumPy merges NaNs only without an axis.
    _, firsts, inverse, counts = np.unique(comparable, True, True, True, axis=along)
    order = np.arange(len(firsts)) if sort else np.argsort(firsts)
    indices = firsts[order], np.argsort(order)[inverse.reshape(-1)], counts[order]
    return np.take(x, firsts[order], axis), *(array.astype(np.int64) for array in indices)


KERNELS = [
    lect.Kernel(dynamic.define_sizes, define_sizes),
    lect.Kernel(dynamic.nonzero, nonzero),
    lect.Kernel(dynamic.unique, unique),
]
