"""Attention without a matrix of scores: `tiled` for many queries, and `decoding` for few."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import lect
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import Dot, Tile, ceil_div
from lect_nn_ops.cpu.attention.decoding import Decoding
from lect_nn_ops.cpu.attention.tiled import Tiled
from lect_nn_ops.generic.attention import Attention, suits_kernel
from lect_nn_ops.ops import attention as ops


@lect.traced
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    captures: Sequence[Tensor],
    *,
    context: kx.LoweringContext,
    **attributes: Any,
) -> Tensor:
    """Where the number of queries is free, as in a language model, each call picks its path."""
    if query.shape[-2] == key.shape[-2]:  # Each tile of queries streams them, so gaps cost more.
        key, value = kx.materialize(key), kx.materialize(value)
    op = Attention(query, key, value, mask, captures, **attributes)
    tile = Tile.of(context.machine, Dot.fma(op.dtype), vectors=2)
    is_few = _is_few(op, tile)
    tiled = None if is_few == 1 else Tiled(op, tile)
    decoding = None if is_few == 0 else Decoding(op, tile, is_few)

    def task(result: kx.Memory, *indices: Scalar) -> None:
        *at, block = indices
        for path, is_taken in (tiled, 1 - is_few), (decoding, is_few):
            for _ in kx.when(kx.maximum(is_taken, 0) > 0):
                assert path is not None
                path.attend(at, block * tile.width, result)

    tasks = [*op.batch, ceil_div(op.queries, tile.width)]
    keys = op.keys_seen(op.queries - tile.width, tile.width)[1] * (1 - is_few) + 1
    steps = sizes.product([*op.batch, op.queries, keys, op.depth + op.width + 16])
    return kx.launch(task, op.result_type, tasks=tasks, work=tile.cycles(steps)).reshape(op.shape)


def _is_few(op: Attention, tile: Tile) -> Size:
    """1 if the queries would fill at most a quarter of a tile's lanes, and else 0."""
    if op.queries == op.keys and op.queries != 1:
        return 0  # The keys are then few as well, so a second path is not worth compiling.
    return sizes.minimum(sizes.maximum(tile.width // 4 + 1 - op.queries, 0), 1)


KERNELS = [lect.Kernel(ops.attention, attention, when=suits_kernel)]
