"""NumPy kernels for random numbers."""

from __future__ import annotations

import math
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lect
from lect_nn_ops import threefry
from lect_nn_ops.ops import random


def _drawing(draw: Callable[..., Any]) -> Callable[..., Any]:
    def draws(*, shape: Sequence[int], seed: int | None) -> Any:
        key = np.array([secrets.randbits(64) if seed is None else seed % 2**64], np.uint64)
        counters = np.arange(math.prod(shape), dtype=np.uint64)
        return draw(key, counters, np.float64).astype(np.float32).reshape(shape)

    return draws


KERNELS = [
    lect.Kernel(random.random_uniform, _drawing(threefry.uniform)),
    lect.Kernel(random.random_normal, _drawing(threefry.normal)),
]
