"""`argmax` and `argmin` along memory, in one pass that notes in which block the best lies."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import lect
from lect import Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div
from lect_nn_ops.ops import reductions
from lect_nn_ops.shapes import normalize_axis

_VECTORS_A_BLOCK = 8
_SHORTEST = 64


def _search(reduction: str, beats: Callable[[Any, Any], Any]) -> lect.traced:
    def better(a: Scalar, b: Scalar) -> Scalar:
        return kx.where(beats(a, b), a, b)

    def search(
        x: Tensor, *, axis: int, keepdims: bool, last: bool, context: kx.LoweringContext
    ) -> Tensor:
        count, lanes = x.shape[-1], context.machine.vector_bytes // x.dtype.itemsize
        block = lanes * _VECTORS_A_BLOCK
        rows = x.reshape(sizes.product(x.shape[:-1]), count)
        worst, index = kx.identity_of(reduction, x.dtype), np.dtype(f"i{x.dtype.itemsize}")
        nowhere = np.iinfo(index).max
        lect.require(nowhere - 1 - count // lanes, "the axis is too long to search")

        def task(result: kx.Memory, row: Scalar) -> None:
            def masked(start: Any) -> Scalar:
                mask = kx.first_lanes(count - start, lanes)
                return kx.where(
                    mask, kx.memory(rows).read([row, start + kx.lanes(lanes)], mask), worst
                )

            best, home = kx.Variable(worst, x.dtype, lanes), kx.Variable(0, index, lanes)
            has_nan = kx.Variable(False, lanes=lanes)

            def take(vectors: list[Scalar], number: Any) -> None:
                has_nan.value |= functools.reduce(operator.or_, [v != v for v in vectors])
                while len(vectors) > 1:
                    vectors = [*vectors[2:], better(*vectors[:2])]
                home.value = kx.where(
                    beats(vectors[0], best.value), kx.maximum(number, 0).astype(index), home.value
                )
                best.value = better(vectors[0], best.value)

            for b in kx.loop(count // block):
                take(
                    [rows[row, b * block + k + kx.lanes(lanes)] for k in range(0, block, lanes)], b
                )
            for k in kx.loop(ceil_div(count % block, lanes)):
                take([masked(count // block * block + k * lanes)], count // block)
            extreme, is_nan = kx.fold(reduction, best.value), kx.fold("max", has_nan.value)
            number = kx.fold("min", kx.where(best.value == extreme, home.value, nowhere))
            first = kx.as_size(kx.where(is_nan, 0, number.astype(np.int64) * block))
            steps = kx.as_size(kx.where(is_nan, ceil_div(count, lanes), _VECTORS_A_BLOCK))
            for k in kx.loop(steps):  # Backwards, so that each lane notes its first last.
                values, at = masked(first + (steps - 1 - k) * lanes), steps - 1 - k
                hits = (values != values) | ((values == extreme) & ~is_nan)
                home.value = kx.where(hits, at.astype(index), kx.where(k > 0, home.value, nowhere))
            step = kx.fold("min", home.value)
            lane = kx.fold(
                "min", kx.where(home.value == step, kx.lanes(lanes).astype(index), lanes)
            )
            result[row] = first + step.astype(np.int64) * lanes + lane

        type = x.ir_context.foundation.tensor_type(rows.shape[:1], np.int64)
        found = kx.launch(task, type, tasks=rows.shape[:1], work=x.size // lanes)
        return found.reshape(*x.shape[:-1], *[1] * keepdims)

    return lect.traced(search)


def _is_along_memory(op: lect.Operation) -> bool:
    x = Tensor(op.operands[0])
    is_plain = x.element_type.carrier is x.element_type and x.element_type.bits >= 32
    is_last_axis = normalize_axis(op.attribute("axis", -1), x.ndim) == x.ndim - 1
    is_short = sizes.nonnegative(_SHORTEST - 1 - x.shape[-1])
    return is_plain and is_last_axis and not is_short and not op.attribute("last")


KERNELS = [
    lect.Kernel(reductions.argmax, _search("max", operator.gt), when=_is_along_memory),
    lect.Kernel(reductions.argmin, _search("min", operator.lt), when=_is_along_memory),
]
