"""Seeded random tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lect.arrays.conversion import Array
from lect.errors import LectError

_FLOAT_BOUNDS = -1.0, 1.0
_INTEGER_BOUNDS = -100, 100


def random_tensor(
    shape: int | Sequence[int],
    dtype: Any = "float32",
    low: float | None = None,
    high: float | None = None,
    *,
    seed: int | np.random.Generator = 0,
) -> Array:
    """An array of values that are uniform between `low` and `high`, both included.

    By default floats lie in [-1, 1], and integers in as much of [-100, 100] as the dtype holds.
    Equal seeds give equal arrays; a generator as `seed` gives a new one each time.
    """
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        defaults: tuple[float, float] = 0, 1
    elif dtype.kind in "iu":
        defaults = max(_INTEGER_BOUNDS[0], np.iinfo(dtype).min), _INTEGER_BOUNDS[1]
    else:
        defaults = _FLOAT_BOUNDS
    low, high = defaults[0] if low is None else low, defaults[1] if high is None else high
    try:
        if dtype.kind in "biu":
            return np.asarray(random.integers(int(low), int(high), shape, dtype, endpoint=True))
        values: Any = random.uniform(low, high, shape)
        if dtype.kind == "c":
            values = values + 1j * random.uniform(low, high, shape)
        return np.asarray(values).astype(dtype)
    except (ValueError, OverflowError) as error:
        raise LectError(
            f"cannot draw {dtype} of shape {shape} from [{low}, {high}]: {error}"
        ) from None


def resample(example: Array, shape: Sequence[int], random: np.random.Generator) -> Array:
    """Fresh values within the range of the example's, which is what its op is known to take."""
    if example.dtype.kind == "b" or not np.isfinite(widen(example)).any():
        return random_tensor(shape, example.dtype, seed=random)
    values = example if example.dtype.kind in "iu" else widen(example).real
    values = values[np.isfinite(values)]
    return random_tensor(
        shape, example.dtype, values.min().item(), values.max().item(), seed=random
    )


def with_special_values(array: Array, random: np.random.Generator) -> Array:
    """A copy in which a few elements are those that code most often gets wrong."""
    if array.dtype.kind == "b":
        return array
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        special = np.array([limits.min, limits.max, 0, max(-1, limits.min), 1], array.dtype)
    else:
        special = np.array([np.nan, np.inf, -np.inf, -0.0, 0.0, 1.0, -1.0]).astype(array.dtype)
    # Half of the elements at most, so that some rows of a reduction stay ordinary.
    count = min(2 * len(special), (array.size + 1) // 2)
    result = array.copy()
    places = random.choice(array.size, count, replace=False)
    result.reshape(-1)[places] = np.resize(random.permutation(special), count)
    return result


def widen(array: Array) -> Array:
    """Floats as float64, and complex numbers as complex128. Integers stay as they are."""
    if array.dtype.kind in "biu":
        return array
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
