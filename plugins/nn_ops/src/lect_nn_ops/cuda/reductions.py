"""Long reductions to few results, in two steps. In one, each result would get just one block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import lect
import lect_kernel as kernel
from lect import Operation, Tensor, sizes
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div
from lect_nn_ops.ops import reductions
from lect_nn_ops.shapes import normalize_axes

_PART = 4096
_FEWEST_PARTS = 8
_MOST_RESULTS = 256


def _is_long(op: Operation) -> bool:
    count, results = (sizes.product(v.type.shape) for v in (op.operands[0], op.result))
    return (
        op.result.type.element_type.kind != "c"
        and sizes.nonnegative(results - 1)
        and sizes.nonnegative(_MOST_RESULTS - results)
        and sizes.nonnegative(count - results * _PART * _FEWEST_PARTS)
    )


def _in_two_steps(op: lect.OpDefinition, function: str, combine: Callable[..., Any]) -> lect.Kernel:
    def reduce(x: Tensor, *, axes: Sequence[int] | None, keepdims: bool) -> Tensor:
        reduced, carrier = sorted(normalize_axes(axes, x.ndim)), x.element_type.carrier
        kept = [axis for axis in range(x.ndim) if axis not in reduced]
        length = sizes.product(x.shape[axis] for axis in reduced)
        lines = x.transpose(*kept, *reduced).reshape(x.size // length, length)
        terms = kernel.padded(lines.astype(carrier), kx.identity_of(function, carrier.dtype))
        parts = kx.materialize(
            kernel.compute(
                [ceil_div(length, _PART), lines.shape[0]],
                lambda part, line: combine(_PART, lambda k: terms[line, part * _PART + k]),
            )
        )

        def whole(line: kernel.Scalar) -> Any:
            total = combine(parts.shape[0], lambda part: parts[part, line])
            return total / length if op is reductions.reduce_mean else total

        shape = [1 if a in reduced else n for a, n in enumerate(x.shape) if keepdims or a in kept]
        return kernel.compute(lines.shape[:1], whole, x.element_type).reshape(shape)

    return lect.Kernel(op, lect.traced(reduce), when=_is_long)


KERNELS = [
    _in_two_steps(reductions.reduce_sum, "add", kernel.sum),
    _in_two_steps(reductions.reduce_mean, "add", kernel.sum),
    _in_two_steps(reductions.reduce_max, "max", kernel.max),
    _in_two_steps(reductions.reduce_min, "min", kernel.min),
]
