"""Pools whose windows overlap much, as chains of smaller pools that share their partial results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import lect_kernel
from lect import Operation, Tensor, sizes
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.pooling import avg_pool, counted_taps, lowest, max_pool
from lect_nn_ops.ops.windows import WindowDimension, window_dimensions

# A smaller window is quickest in one kernel.
_MAX_JOINT_TAPS = 25
# How often each element may be read before another pass over the tensor pays.
_MAX_JOINT_READS, _MAX_AXIS_READS = 4, 32
_BLOCK_TAPS = 8


@NnDialect.rewrite((max_pool, avg_pool), phase="optimize", target="generic")
def split_pool(op: Operation) -> Tensor | None:
    assert op.definition is not None
    x, options = Tensor(op.operands[0]), op.definition.keywords(op)
    window = window_dimensions(x, *map(options.pop, ("kernel", "strides", "pads", "dilations")))
    taps = sizes.product(dim.taps for dim in window)
    if not isinstance(taps, int) or taps <= _MAX_JOINT_TAPS:
        return None
    element = x.element_type
    if op.definition is avg_pool:
        x = x.astype(element.carrier)  # Partial means are not rounded to a narrow float.
    reads = [_reads(dim, options["ceil_mode"]) for dim in window]
    pooled = [axis for axis, dim in enumerate(window) if dim.taps != 1]
    if len(pooled) > 1 and math.prod(reads) > _MAX_JOINT_READS:
        for axis, dim in enumerate(window):
            x = _along(op, x, axis, dim, **options)
        return x.astype(element)
    if len(pooled) == 1 and reads[pooled[0]] > _MAX_AXIS_READS and _fills(window[pooled[0]]):
        return _by_blocks(op, x, window, pooled[0], options).astype(element)
    return None


def _reads(dim: WindowDimension, ceil_mode: bool) -> float:
    """How many windows an element is in. A free extent is taken to be long."""
    total = dim.output_size(ceil_mode) * dim.visited_taps
    if isinstance(total, int) and isinstance(dim.extent, int):
        return total / max(dim.extent, 1)
    return int(dim.taps) / dim.stride


def _fills(dim: WindowDimension) -> bool:
    """Whether a third or more of the padded axis is sure to be the input."""
    padding = dim.pad_before + dim.pad_after
    least = dim.extent if isinstance(dim.extent, int) else dim.span - padding
    return sizes.nonnegative(2 * least - padding)


def _along(op: Operation, x: Tensor, axis: int, dim: WindowDimension, **options: Any) -> Tensor:
    """The pool of `op` along one axis of space."""

    def only(value: Any, elsewhere: int) -> list[Any]:
        return [value if at == axis else elsewhere for at in range(x.ndim - 2)]

    pool: Any = op.definition
    result: Tensor = pool(
        x,
        kernel=only(dim.taps, 1),
        strides=only(dim.stride, 1),
        pads=only(dim.pad_before, 0) + only(dim.pad_after, 0),
        dilations=only(dim.dilation, 1),
        **options,
    )
    return result


def _by_blocks(
    op: Operation, x: Tensor, window: Sequence[WindowDimension], axis: int, options: dict[str, Any]
) -> Tensor:
    """A long window as blocks of consecutive taps, and a shorter block of the taps left over.

    For 100 taps: pool 8 taps at every position, pool 12 of those at a dilation of 8, and join that
    with a pool of the last 4 taps. The second pool is split in turn if it is still long.
    """
    dim, is_mean = window[axis], op.definition is avg_pool
    blocks, left_over = divmod(int(dim.taps), _BLOCK_TAPS)
    # Padding and any overhang count as zeros, so that a mean times its taps is the sum.
    inner = {"count_include_pad": True} if is_mean else {}
    dense = replace(dim, stride=1, pad_after=dim.pad_after + dim.stride - 1)
    head = _along(op, x, axis, replace(dense, taps=_BLOCK_TAPS), **inner)
    sparse = replace(
        dim, taps=blocks, dilation=dim.dilation * _BLOCK_TAPS, pad_before=0, pad_after=0
    )
    head = _along(op, head, axis, sparse, **inner)
    tail = _along(op, x, axis, replace(dense, taps=left_over), **inner) if left_over else None
    fill = 0 if is_mean else lowest(x)

    def element(n: Any, c: Any, *places: Any) -> Any:
        # Along the other axes a window is one tap, which may still have a stride and padding.
        at = [each.position(place, 0) for each, place in zip(window, places, strict=True)]
        at[axis] = places[axis]
        total: Any = lect_kernel.padded(head, fill)[n, c, *at]
        total = total * (blocks * _BLOCK_TAPS) if is_mean else total
        if tail is not None:
            at[axis] = dim.position(places[axis], blocks * _BLOCK_TAPS) + dim.pad_before
            rest: Any = lect_kernel.padded(tail, fill)[n, c, *at]
            total = total + rest * left_over if is_mean else np.maximum(total, rest)
        if is_mean:
            return total / counted_taps(window, places, options["count_include_pad"])
        return total

    return lect_kernel.compute(op.result.type.shape, element)
