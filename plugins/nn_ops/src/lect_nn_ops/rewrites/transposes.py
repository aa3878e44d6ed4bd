"""`collapse-transposes`: two transposes in a row are one, or none."""

from __future__ import annotations

from collections.abc import Sequence

from lect import Operation, Tensor, Value
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.views import transpose
from lect_nn_ops.rewrites.operands import producer


@NnDialect.rewrite(transpose, phase=("canonicalize", "optimize", "collapse-transposes"))
def collapse_transposes(op: Operation) -> Tensor | None:
    x = op.operands[0]
    return permuted(x, op.attribute("axes")) if producer(x, transpose) else None


def permuted(x: Value, axes: Sequence[int]) -> Tensor:
    """`transpose(x, axes=axes)`, merged with the transpose that gives x if there is one."""
    if inner := producer(x, transpose):
        x, axes = inner.operands[0], [inner.attribute("axes")[axis] for axis in axes]
    order = [axis % len(axes) for axis in axes]
    return Tensor(x) if order == sorted(order) else transpose(x, axes=order)
