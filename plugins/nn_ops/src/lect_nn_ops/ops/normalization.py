"""Ops that scale a tensor by its own statistics."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lect import Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.reductions import reduce_max, reduce_sum
from lect_nn_ops.shapes import common_element


def widened(x: Tensor) -> Tensor:
    """x in the type that kernels compute it in: f32 for the narrower floats."""
    return x.astype(x.element_type.carrier)


@NnDialect.op
def softmax(x: Tensor, *, axes: Sequence[int] = (-1,)) -> Tensor:
    """exp(x), scaled to sum to 1 over `axes`."""
    element, wide = common_element(x, kinds="f"), widened(x)
    weights = np.exp(wide - reduce_max(wide, axes=axes, keepdims=True))
    return (weights * (1 / reduce_sum(weights, axes=axes, keepdims=True))).astype(element)  # type: ignore[no-any-return]
