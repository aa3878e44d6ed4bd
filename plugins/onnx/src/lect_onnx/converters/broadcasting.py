"""Broadcasting where a size is not known.

In ONNX any size that turns out to be 1 broadcasts. Ops broadcast only a constant 1, and need all
other sizes to be equal, since indexing that allows both cannot be vectorised. The gap is closed
here for a size that varies beside one that is fixed, where it is likely to matter.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import lect
import lect_nn_ops as nn
from lect import Dim, Size, Tensor, sizes


def broadcastable(*operands: Tensor) -> list[Tensor]:
    return [functools.reduce(broadcast_dynamic, [y.shape for y in operands], x) for x in operands]


def broadcast_dynamic(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """x, with the constant sizes of `shape` in place of its own that vary."""
    for axis in range(-min(x.ndim, len(shape)), 0):
        extent, count = x.shape[axis], shape[axis]
        if isinstance(extent, Dim) and isinstance(count, int) and count != 1:
            require_one_or(extent, count)
            x = nn.gather(x, nn.minimum(nn.iota(count=count), extent - 1), axis=axis)
    return x


def require_one_or(size: Size, other: Size) -> None:
    distances = [sizes.maximum(size - allowed, allowed - size) for allowed in (1, other)]
    lect.require(-sizes.minimum(*distances), f"cannot broadcast the sizes {size} and {other}")
