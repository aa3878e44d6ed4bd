"""The number-theoretic transform on tensors, in O(n log n). lect compiles it like any model."""

from typing import Any

import numpy as np

from lect_poly.types import Evaluations, RingElement


def transform(x: Any, ring: RingElement, root: int) -> Any:
    """From the form that `ring` names to the other. Evaluations are in bit-reversed order."""
    n, q = ring.degree, ring.modulus
    groups = [1 << stage for stage in range(n.bit_length() - 1)]
    if not isinstance(ring, Evaluations):
        twiddles = _twiddles(root, n, q)
        for m in groups:  # Cooley-Tukey butterflies.
            pairs = x.reshape(m, 2, -1)
            low, high = pairs[:, 0], pairs[:, 1] * twiddles[m : 2 * m, None]
            x = np.stack([low + high, low - high], axis=1) % q
        return x.reshape(n)
    twiddles = _twiddles(pow(root, -1, q), n, q)
    for m in reversed(groups):  # Gentleman-Sande butterflies undo them, but for a factor of 2.
        pairs = x.reshape(m, 2, -1)
        low, high = pairs[:, 0], pairs[:, 1]
        x = np.stack([low + high, (low - high) * twiddles[m : 2 * m, None]], axis=1) % q
    return x.reshape(n) * pow(n, -1, q) % q


def _twiddles(root: int, n: int, q: int) -> np.ndarray[Any, Any]:
    """The powers of `root`, with the bits of the exponents reversed."""
    bits = n.bit_length() - 1
    return np.array([pow(root, int(f"{k:0{bits}b}"[::-1], 2), q) for k in range(n)], np.int64)
