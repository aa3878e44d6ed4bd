"""Finds a log_softmax that a model spells out. The op keeps what `log(1 + tiny)` rounds away."""

from __future__ import annotations

from collections.abc import Sequence

from lect import Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.elementwise import exp, log
from lect_nn_ops.ops.normalization import log_softmax
from lect_nn_ops.ops.reductions import reduce_max, reduce_sum


def _spelled_out(x: Tensor, axes: Sequence[int]) -> Tensor:
    shifted = x - reduce_max(x, axes=axes, keepdims=True)
    return shifted - log(reduce_sum(exp(shifted), axes=axes, keepdims=True))


@NnDialect.rewrite(_spelled_out, phase="optimize")
def find_log_softmax(x: Tensor, axes: Sequence[int] | None) -> Tensor:
    return log_softmax(x, axes=range(x.ndim) if axes is None else axes)
