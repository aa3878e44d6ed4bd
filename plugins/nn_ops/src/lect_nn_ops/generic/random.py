"""Random numbers, as a formula of a key. Without a seed, a kernel of its own draws the key."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import Size, Tensor
from lect_kernel import experimental as kx
from lect_nn_ops import threefry
from lect_nn_ops.ops import random


def _key(seed: int | None) -> Tensor:
    if seed is not None:
        return lect.constant(np.array([seed % 2**64], np.uint64))

    def task(key: kx.Memory) -> None:
        key[0] = kx.entropy()

    type = lect.Builder.current().ir_context.foundation.tensor_type([1], np.uint64)
    return kx.launch(task, type, tasks=[], work=1)


def _drawing(draw: Callable[..., Any]) -> Callable[..., Any]:
    @lect.traced
    def draws(*, shape: Sequence[Size], seed: int | None) -> Tensor:
        key = _key(seed)

        def element(i: kernel.Scalar) -> Any:
            return draw(kernel.element(key, [0]), i.astype(np.uint64), np.float32)

        return kernel.compute([lect.sizes.product(shape)], element).reshape(shape)

    return draws


KERNELS = [
    lect.Kernel(random.random_uniform, _drawing(threefry.uniform)),
    lect.Kernel(random.random_normal, _drawing(threefry.normal)),
]
