"""A transposed convolution as plain ones, without a multiplication by an inserted zero.

Along an axis of stride s, the results at `s * i + phase` take only the taps `phase, phase + s,
...`. So each phase is a convolution of stride 1, and phases with equally many taps can be the
output channels of a single one.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
from lect import Size, Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import grid
from lect_nn_ops.ops.channels_last import conv_channels_last, to_first
from lect_nn_ops.ops.convolution import candidate_taps, transposed_source
from lect_nn_ops.ops.indexing import concat
from lect_nn_ops.ops.padding import pad
from lect_nn_ops.ops.views import narrowed
from lect_nn_ops.ops.widening import computed_wide
from lect_nn_ops.ops.windows import WindowDimension, per_axis, window_dimensions

_LANES = 16


def suits(op: lect.Operation) -> bool:
    rank = len(op.result.type.shape) - 2
    strides, dilations = (per_axis(n, op.attribute(n), rank, 1) for n in ("strides", "dilations"))
    return all(1 in pair for pair in zip(strides, dilations, strict=True))


def has_finite_filters(op: lect.Operation) -> bool:
    filters = op.operands[1].constant
    return filters is not None and bool(np.isfinite(filters).all())


@lect.traced
@computed_wide
def convolve_any(x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    """For filters that may hold an infinity or a NaN, which `convolve` multiplies by its padding.

    Wherever that may have happened the result is NaN, so those places are summed again, one by one.
    """
    sums = _unbiased(x, w, **attributes)
    geometry = {name: attributes.get(name) for name in ("strides", "pads", "dilations")}
    window, (channels, columns) = (
        window_dimensions(to_first(x), w.shape[2:], **geometry),
        w.shape[:2],
    )
    depth, outputs = channels // attributes.get("groups", 1), sums.shape[-1]

    def exactly(image: Scalar, at: Sequence[Scalar], output: Scalar) -> Scalar:
        total = kx.Variable(0, x.element_type.carrier)
        for candidates in grid([*map(candidate_taps, window)]):
            taps, places, hits = zip(*map(transposed_source, window, at, candidates), strict=True)
            for _ in kx.when(functools.reduce(operator.and_, hits)):
                for c in kx.loop(depth):
                    channel = output // columns * depth + c
                    total.value += x[image, *places, channel] * w[channel, output % columns, *taps]
        return total.value

    def task(result: kx.Memory, image: Scalar, *at: Scalar) -> None:
        saw_nan = kx.Variable(False)
        for i, mask in kx.vectors(outputs, _LANES):
            value = kx.memory(sums).read([image, *at, i], mask)
            result.write([image, *at, i], value, mask)
            saw_nan.value |= kx.fold("max", value != value)
        for _ in kx.when(saw_nan.value):
            for output in kx.loop(outputs):
                result[image, *at, output] = exactly(image, at, output)

    result = kx.launch(task, sums.type, tasks=sums.shape[:-1], work=sums.size // 4)
    return result if bias is None else result + bias


@lect.traced
@computed_wide
def convolve(x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    result = _unbiased(x, w, **attributes)
    return result if bias is None else result + bias


def _unbiased(
    x: Tensor,
    w: Tensor,
    *,
    groups: int = 1,
    output_padding: Sequence[Size] | None = None,
    **geometry: Any,
) -> Tensor:
    """`conv_transpose`, with channels last in x and in the result."""
    window = window_dimensions(to_first(x), w.shape[2:], **geometry)
    rank, outputs = len(window), groups * w.shape[1]
    # A filter shorter than its stride leaves some phases without a tap.
    kinds = [[run for run in _runs(dim) if run[1]] for dim in window]
    parts = [_phases(x, w, window, groups, runs) for runs in itertools.product(*kinds)]
    for axis in reversed(range(rank)):
        count = len(kinds[axis])
        joined = [parts[k : k + count] for k in range(0, len(parts), count)]
        parts = [concat(*some, axis=2 + 2 * axis) if count > 1 else some[0] for some in joined]
    lengths = [_length(dim) for dim in window]
    missing = [n for s in window for n in (0, max(s.stride - int(s.taps), 0))]
    whole = _padded(parts[0], [0] * parts[0].ndim, [0, *missing, 0, 0])
    extents = [length * dim.stride for length, dim in zip(lengths, window, strict=True)]
    extras = per_axis("output_padding", output_padding, rank, 0)
    ends = [
        (s.extent - 1) * s.stride + s.span + extra - s.pad_after - extent
        for s, extra, extent in zip(window, extras, extents, strict=True)
    ]
    return _padded(
        kx.materialize(whole).reshape(x.shape[0], *extents, outputs),
        [0, *(-dim.pad_before for dim in window), 0],
        [0, *ends, 0],
    )


def _runs(dim: WindowDimension) -> list[tuple[range, int]]:
    """The phases with one tap more than the others, and those others, each with its taps."""
    taps, longer = divmod(int(dim.taps), dim.stride)
    runs = [(range(longer), taps + 1), (range(longer, dim.stride), taps)]
    return [run for run in runs if run[0]]


def _length(dim: WindowDimension) -> Size:
    return dim.extent + (dim.span - 1) // dim.stride


def _phases(
    x: Tensor,
    w: Tensor,
    window: Sequence[WindowDimension],
    groups: int,
    runs: Sequence[tuple[range, int]],
) -> Tensor:
    """One run of phases for each axis, as `[image, place, phase, place, phase, ..., group, c]`."""
    rank, depth, columns = len(window), w.shape[0] // groups, w.shape[1]
    filters = w.reshape(groups, depth, columns, *w.shape[2:])
    rounded = [-dim.taps % dim.stride for dim in window]
    filters = _padded(filters, [0] * filters.ndim, [0, 0, 0, *rounded])
    filters = filters.reshape(
        groups, depth, columns, *(n for s in window for n in (-(-s.taps // s.stride), s.stride))
    )
    for axis, (phases, taps) in enumerate(runs):
        backwards: Any = np.flip(narrowed(filters, 3 + 2 * axis, 0, taps), 3 + 2 * axis)
        filters = narrowed(backwards, 4 + 2 * axis, phases.start, len(phases))
    order = [0, *range(4, filters.ndim, 2), 2, 1, *range(3, filters.ndim, 2)]
    filters = filters.transpose(order).reshape(-1, depth, *(taps for _, taps in runs))
    before = [(taps - 1) * dim.dilation for dim, (_, taps) in zip(window, runs, strict=True)]
    result = conv_channels_last(
        x,
        kx.materialize(filters),
        pads=[*before, *(_length(dim) - dim.extent for dim in window)],
        dilations=[dim.dilation for dim in window],
        groups=groups,
    )
    split = kx.materialize(result).reshape(
        *result.shape[:-1], groups, *(len(phases) for phases, _ in runs), columns
    )
    pairs = [axis for k in range(1, rank + 1) for axis in (k, rank + 1 + k)]
    return split.transpose(0, *pairs, rank + 1, split.ndim - 1)


def _padded(x: Tensor, before: Sequence[Size], after: Sequence[Size]) -> Tensor:
    pads = [*before, *after]
    return x if all(n == 0 for n in pads) else pad(x, pads=pads)
