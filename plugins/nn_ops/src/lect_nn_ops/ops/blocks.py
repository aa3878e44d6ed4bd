"""Ops on tensors of blocks. Views, gathers and `concat` move whole blocks too."""

from __future__ import annotations

import lect
from lect import ElementType, LectError, Tensor
from lect_kernel import experimental as kx
from lect_nn_ops.block_type import BlockType
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.views import reshape
from lect_nn_ops.shapes import require_rank


@NnDialect.op
def decode_blocks(blocks: Tensor) -> Tensor:
    """The `[..., K]` f32 values of `[..., K // size]` elements of a `BlockType`."""
    format = _block_type(blocks.element_type)
    require_rank(blocks, 1)
    *rows, count = blocks.shape
    return reshape(format.values(kx.as_bytes(blocks)), shape=[*rows, count * format.size])


@NnDialect.op
def as_blocks(data: Tensor, *, format: ElementType) -> Tensor:
    """The blocks of a `BlockType` whose bytes lie along the last axis of a tensor of u8."""
    width = _block_type(format).layout.itemsize
    if data.element_type is not format.carrier:
        raise LectError(f"takes bytes as uint8, not {data.element_type}")
    require_rank(data, 1)
    *rows, count = data.shape
    message = f"{count} bytes are not whole blocks of {width}"
    lect.require(-(count % width), message)
    return kx.from_bytes(reshape(data, shape=[*rows, count // width, width]), element=format)


def _block_type(element: ElementType) -> BlockType:
    if not isinstance(element, BlockType):
        raise LectError(f"needs a BlockType, not {element}")
    return element
