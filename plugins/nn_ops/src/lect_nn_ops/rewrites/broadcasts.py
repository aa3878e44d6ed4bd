"""`make-broadcasts-explicit`: elementwise ops and matmul get operands that need no stretching."""

from __future__ import annotations

from collections.abc import Sequence

from lect import Elementwise, Operation, Size, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.linear import matmul
from lect_nn_ops.ops.views import broadcast_to
from lect_nn_ops.rewrites.operands import rebuilt

_PHASE = "make-broadcasts-explicit"


@NnDialect.rewrite(Elementwise, phase=_PHASE)
def broadcast_operands(op: Operation) -> Tensor | None:
    return _with_shapes(op, [op.result.type.shape] * len(op.operands))


@NnDialect.rewrite(matmul, phase=_PHASE)
def broadcast_batches(op: Operation) -> Tensor | None:
    batch = op.result.type.shape[:-2]
    return _with_shapes(op, [(*batch, *x.type.shape[-2:]) for x in op.operands])


def _with_shapes(op: Operation, shapes: Sequence[tuple[Size, ...]]) -> Tensor | None:
    pairs = list(zip(op.operands, shapes, strict=True))
    if all(x.type.shape == shape for x, shape in pairs):
        return None
    return rebuilt(op, [x if x.type.shape == s else broadcast_to(x, shape=s) for x, s in pairs])
