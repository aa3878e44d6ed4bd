"""NumPy kernels for random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
from lect_nn_ops.ops import random


def random_uniform(*, shape: Sequence[int], seed: int | None) -> Any:
    return np.random.default_rng(seed).random(shape, np.float32)


def random_normal(*, shape: Sequence[int], seed: int | None) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


KERNELS = [
    lect.Kernel(random.random_uniform, random_uniform),
    lect.Kernel(random.random_normal, random_normal),
]
