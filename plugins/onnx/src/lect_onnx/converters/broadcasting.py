"""Broadcasting where a size is not known.

In ONNX any size that turns out to be 1 broadcasts. Ops broadcast only a constant 1, and need all
other sizes to be equal, so an operand whose size may differ from the result's gets an `nn.expand`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import lect
import lect_nn_ops as nn
from lect import Dim, Size, Tensor, sizes
from lect_onnx.importing.registry import NodeInfo

_SAMPLES = sorted({max(2**k + step, 0) for k in range(14) for step in (-2, -1, 0, 1, 2)})


def broadcastable(node: NodeInfo, *operands: Tensor, skipped: int = 0) -> list[Tensor]:
    """Operands that ops can broadcast together, on all axes but the last `skipped`."""
    shape = joint_shape(node, *[x.shape[: max(x.ndim - skipped, 0)] for x in operands])
    return [expanded(x, [*shape, *x.shape[max(x.ndim - skipped, 0) :]]) for x in operands]


def joint_shape(node: NodeInfo, *shapes: Sequence[Size]) -> list[Size]:
    rank = max(map(len, shapes), default=0)
    axes = zip(*[(*[1] * (rank - len(shape)), *shape) for shape in shapes], strict=True)
    return [joint_size(node, *extents) for extents in axes]


def joint_size(node: NodeInfo, *extents: Size) -> Size:
    return functools.reduce(functools.partial(_joint, node), extents)


def expanded(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """x with the last sizes of `shape`, on the axes where its own may turn out to be 1."""
    pairs = zip(x.shape, shape[len(shape) - x.ndim :], strict=True)
    wanted = tuple(m if _may_yield(n, m) else n for n, m in pairs)
    return x if wanted == x.shape else nn.expand(x, shape=wanted)


def _joint(node: NodeInfo, a: Size, b: Size) -> Size:
    """The simplest size that is right. Most that differ are equal, or one is known to lead."""
    known = node.assumptions.broadcasts
    of_a, of_b = (known.get(size, frozenset([size])) for size in (a, b))
    if b == 1 or of_b <= of_a:
        return a
    if a == 1 or of_a <= of_b:
        return b
    a_yields, b_yields = _may_yield(a, b), _may_yield(b, a)
    if isinstance(a, Dim) and isinstance(b, Dim) and (a_yields or b_yields):
        node.assumptions.expect_equal(a, b)
    if not (a_yields and b_yields):
        return b if a_yields or isinstance(b, int) else a
    is_one = sizes.maximum(sizes.minimum(a, 2 - a), 0)
    joint = sizes.maximum(a + (b - a) * is_one, 0)  # It is plainly `a` once the two are equal.
    known[joint] = of_a | of_b
    return joint


@functools.lru_cache(maxsize=256)
def _may_yield(a: Size, b: Size) -> bool:
    """Whether `a` may be 1 while `b` is not. Where samples miss such a case, a guard fails."""
    if isinstance(a, int) or a == b or sizes.nonnegative(a - 2):
        return False
    if len(names := sizes.symbols(a, b)) > 1:
        return math.gcd(*[coefficient for _, coefficient in a.terms]) == 1
    points = (dict.fromkeys(names, value) for value in _SAMPLES)
    return any(sizes.evaluate(a, at) == 1 != sizes.evaluate(b, at) for at in points)


def require_one_or(size: Size, other: Size) -> None:
    distances = [sizes.maximum(size - allowed, allowed - size) for allowed in (1, other)]
    lect.require(-sizes.minimum(*distances), f"cannot broadcast the sizes {size} and {other}")
