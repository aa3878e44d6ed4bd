"""An embedding look-up picks its rows while they are still blocks, and decodes only those."""

from __future__ import annotations

from lect import Operation, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.blocks import decode_blocks
from lect_nn_ops.ops.indexing import gather
from lect_nn_ops.rewrites.operands import producer, rebuilt


@NnDialect.rewrite(gather)
def gather_before_decoding(op: Operation) -> Tensor | None:
    table, indices = op.operands
    decoding, rank = producer(table, decode_blocks), len(table.type.shape)
    if decoding is None or op.attribute("axis") in (-1, rank - 1):
        return None
    return decode_blocks(rebuilt(op, [decoding.operands[0], indices]))
