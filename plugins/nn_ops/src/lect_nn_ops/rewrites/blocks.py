"""Rewrites that keep blocks packed. An embedding look-up decodes only the rows that it picks."""

from __future__ import annotations

import lect
from lect import Operation, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.blocks import as_blocks, decode_blocks
from lect_nn_ops.ops.elementwise import cast
from lect_nn_ops.ops.indexing import gather
from lect_nn_ops.ops.views import reshape
from lect_nn_ops.rewrites.operands import producer, rebuilt


@NnDialect.rewrite(gather)
def gather_before_decoding(op: Operation) -> Tensor | None:
    table, indices = op.operands
    conversion, rank = producer(table, cast), len(table.type.shape)
    decoding = producer(conversion.operands[0] if conversion else table, decode_blocks)
    if decoding is None or op.attribute("axis") in (-1, rank - 1):
        return None
    rows = decode_blocks(rebuilt(op, [decoding.operands[0], indices]))
    return rows.astype(table.type.element_type)


@NnDialect.rewrite(as_blocks)
def constant_bytes_are_constant_blocks(op: Operation) -> Tensor | None:
    (data,) = op.operands
    reshaping = producer(data, reshape)  # Of a large constant, which folding leaves alone.
    array = (reshaping.operands[0] if reshaping else data).constant
    if array is None:
        return None
    return lect.constant(array.reshape(data.type.shape), op.attribute("format"))
