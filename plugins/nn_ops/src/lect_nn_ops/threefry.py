"""Threefry-2x32 with 20 rounds, the counter-based generator of Salmon et al. (2011).

Each draw is a function of a key and of its own position, so no draw waits for another.
"""

from __future__ import annotations

from typing import Any

import numpy as np

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


def threefry(key: Any, counter: Any) -> tuple[Any, Any]:
    """Two uint32 from two uint64, which are arrays or else a formula's scalars."""
    (k0, k1), (a, b) = _halves(key), _halves(counter)
    keys = k0, k1, k0 ^ k1 ^ _PARITY
    a, b = a + k0, b + k1
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = (b << bits | b >> 32 - bits) ^ a
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + group
    return a, b


def _halves(word: Any) -> tuple[Any, Any]:
    return word.astype(np.uint32), (word >> 32).astype(np.uint32)


def uniform(key: Any, counter: Any, dtype: Any) -> Any:
    return _fraction(threefry(key, counter)[0], dtype)


def normal(key: Any, counter: Any, dtype: Any) -> Any:
    """By the Box-Muller transform."""
    u, v = (_fraction(word, dtype) for word in threefry(key, counter))
    return np.sqrt(-2 * np.log(1 - u)) * np.cos(np.pi * v)


def _fraction(word: Any, dtype: Any) -> Any:
    """From 0 up to but without 1, with as many bits as f32 holds."""
    return (word >> 8).astype(np.int32).astype(dtype) * 2.0**-24
