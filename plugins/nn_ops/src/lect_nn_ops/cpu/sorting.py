"""Sorting and top-k in vectors. The sort merges runs, and both its phases are sorting networks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

import lect
import lect_kernel as kernel
from lect import Size, Tensor, sizes
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import ceil_div, pinned
from lect_nn_ops.generic.lines import as_lines, merge_passes
from lect_nn_ops.generic.top_k import takes_few
from lect_nn_ops.ops import sorting
from lect_nn_ops.ops.indexing import gather_elements
from lect_nn_ops.shapes import normalize_axis, replaced

_REGISTERS = 4  # Of one vector. Each merge waits for the one before, which a wide one hides.
_SHORTEST = 8
_CYCLES_AN_ELEMENT = 16

Stage: TypeAlias = Sequence[tuple[int, int]]
"""Pairs of positions, of which the first gets the lesser element."""


def _merging_network(run: int, count: int) -> Iterator[Stage]:
    """Batcher's bitonic merge, of each two neighbouring runs among `count` elements."""
    yield [(k, k ^ 2 * run - 1) for k in range(count) if not k & run]
    while run := run // 2:
        yield [(k, k | run) for k in range(count) if not k & run]


def _applied(stages: Sequence[Stage], first: Scalar, second: Scalar) -> list[Scalar]:
    """Two vectors after a network. Between its stages, an element stays where it came to lie."""
    width, vectors, places = first.lanes, [first, second], list(range(2 * first.lanes))
    for stage in stages:
        # Where a pair can have the lane of one of its elements, shuffles stay within registers.
        wanted = {
            pair: min(places[k] for k in pair)
            if min(places[k] for k in pair) < width
            else max(places[k] for k in pair) - width
            for pair in stage
        }
        by_lane = sorted(stage, key=wanted.__getitem__)
        a, b = (
            kx.shuffle(vectors, [sorted(places[k] for k in pair)[side] for pair in by_lane])
            for side in (0, 1)
        )
        vectors = [kx.where(a < b, a, b), kx.where(b < a, a, b)]
        for lane, (low, high) in enumerate(by_lane):
            places[low], places[high] = lane, width + lane
    return [kx.shuffle(vectors, places[:width]), kx.shuffle(vectors, places[width:])]


def _sorted(
    machine: kx.Machine, count: Size, dtype: Any, key: Callable[[Scalar, Scalar], Scalar]
) -> tuple[Callable[[Scalar], Scalar], int]:
    """Sorts `key(indices, mask)`, of which none is NaN. Gives a reader, and its vectors' width."""
    width = _REGISTERS * machine.vector_bytes // np.dtype(dtype).itemsize
    if isinstance(count, int):
        width = min(width, 1 << (count - 1).bit_length() - 1)
    lane, vectors = kx.lanes(width), 2 * ceil_div(count, 2 * width)
    buffers = kx.scratch([2, vectors * width], dtype)
    whole = [s for k in range(width.bit_length()) for s in _merging_network(1 << k, 2 * width)]
    for pair in kx.loop(vectors // 2):
        starts = [(2 * pair + k) * width for k in (0, 1)]
        masks = [kx.first_lanes(count - start, width) for start in starts]
        last = kx.identity_of("min", np.dtype(dtype))
        keys = [kx.where(m, key(s + lane, m), last) for s, m in zip(starts, masks, strict=True)]
        for start, vector in zip(starts, _applied(whole, *keys), strict=True):
            buffers[0, start + lane] = vector

    def merge(side: Size, start: Size, run: Size) -> None:
        middle, end = (pinned(kx.minimum(start + k * run, vectors)) for k in (1, 2))
        left, right = kx.Variable(start + 1), kx.Variable(middle)
        kept = kx.Variable(buffers[side, start * width + lane])
        for k in kx.loop(end - start - 1):
            i, j = left.value, right.value
            heads = [buffers[side, kx.minimum(at, end - 1) * width] for at in (i, j)]
            from_right = (i == middle) | ((j < end) & (heads[1] < heads[0]))
            taken = buffers[side, kx.as_size(kx.where(from_right, j, i)) * width + lane]
            low, kept.value = _applied([*_merging_network(width, 2 * width)], kept.value, taken)
            buffers[1 - side, (start + k) * width + lane] = low
            left.value, right.value = i + ~from_right, j + from_right
        buffers[1 - side, (end - 1) * width + lane] = kept.value

    passes = kx.Variable(0, np.int64)
    for level in kx.loop(merge_passes(vectors // 2)):
        run = kx.as_size(kernel.scalar(2, np.int64) << kx.minimum(level, 60))
        for _ in kx.when(kernel.scalar(run) < vectors):
            for pair in kx.loop(ceil_div(vectors, 2 * run)):
                merge(kx.as_size(level) % 2, pinned(pair * 2 * run), run)
            passes.value = level + 1
    side = kx.as_size(passes.value) % 2
    return lambda at: buffers[side, at], width // _REGISTERS or 1


def _on_lines(
    x: Tensor, axis: int, dtype: Any, task: Callable[..., None], kept: int | None = None
) -> Tensor:
    """Runs `task(lines, result, row, column)`, whose lines are as long as x's, or `kept`."""
    lines, axis = as_lines(x, axis), normalize_axis(axis, x.ndim)
    length = x.shape[axis] if kept is None else kept
    type = x.ir_context.foundation.tensor_type(replaced(lines.shape, 1, length), dtype)
    work = x.size * (1 if kept else _CYCLES_AN_ELEMENT)
    result = kx.launch(
        lambda *at: task(kx.memory(lines), *at), type, tasks=lines.shape[::2], work=work
    )
    return result.reshape(replaced(x.shape, axis, length))


def _ordered_bits(value: Scalar) -> Scalar:
    """An int32 in the order of the values, in which zeros are equal and NaN is the largest."""
    if value.element.kind != "f":
        is_unsigned = value.dtype == np.uint32
        return value.view(np.int32) ^ np.int32(-(2**31)) if is_unsigned else value.astype(np.int32)
    bits = value.astype(np.float32).view(np.int32)
    magnitude = kx.minimum(bits & 0x7FFFFFFF, 0x7F800001)
    return kx.where((bits < 0) & (value == value), -magnitude, magnitude)


def _rank(value: Scalar, descending: bool) -> Scalar:
    bits = _ordered_bits(value)
    return ~bits if descending else bits


def _with_position(rank: Scalar, position: Scalar) -> Scalar:
    """A key that no other equals, and that keeps equal ranks in order."""
    return rank.astype(np.int64) << 32 | position


def _length(x: Tensor, axis: int) -> Size:
    lect.require(2**32 - x.shape[axis], "cannot order more than 2**32 elements")
    return x.shape[axis]


@lect.traced
def top_k(x: Tensor, *, k: int, axis: int, largest: bool, context: kx.LoweringContext) -> Any:
    """The best so far lie sorted in one wide vector, which most elements never enter."""
    count, lanes = _length(x, axis), context.machine.vector_bytes // 4
    width, limits = 1 << (k - 1).bit_length(), np.iinfo(np.int64)

    def task(lines: kx.Memory, result: kx.Memory, row: Scalar, column: Scalar) -> None:
        best, bound = kx.Variable(limits.max, np.int64, width), kx.Variable(2**31 - 1, np.int32)
        ranks, found = kx.scratch([lanes], np.int32), kx.scratch([lanes + 1], np.int64)
        for block in kx.loop(ceil_div(count, lanes)):
            start = block * lanes
            mask = kx.first_lanes(count - start, lanes)
            vector = _rank(lines.read([row, start + kx.lanes(lanes), column], mask), largest)
            for _ in kx.when(kx.fold("max", (vector < bound.value) | (start < k))):
                ranks[kx.lanes(lanes)], entrants = vector, kx.Variable(0, np.int64)
                for i in kx.loop(kx.minimum(count - start, lanes)):
                    found[entrants.value] = _with_position(ranks[i], start + i)
                    entrants.value += ranks[i] <= bound.value
                for i in kx.loop(entrants.value):
                    lowest = kernel.scalar(limits.min, np.int64)
                    before = kx.shuffle([lowest, best.value], range(width))
                    best.value = kx.minimum(best.value, kx.maximum(found[i], before))
                bound.value = (kx.shuffle([best.value], [k - 1]) >> 32).astype(np.int32)
        result[row, kx.lanes(k), column] = kx.shuffle([best.value], range(k)) & 0xFFFFFFFF

    indices = _on_lines(x, axis, np.int64, task, kept=k)
    return gather_elements(x, indices, axis=axis), indices


@lect.traced
def argsort(x: Tensor, *, axis: int, descending: bool, context: kx.LoweringContext) -> Tensor:
    count = _length(x, axis)

    def task(lines: kx.Memory, result: kx.Memory, row: Scalar, column: Scalar) -> None:
        def key(at: Scalar, mask: Scalar) -> Scalar:
            return _with_position(_rank(lines.read([row, at, column], mask), descending), at)

        read, width = _sorted(context.machine, count, np.int64, key)
        for at, mask in kx.vectors(count, width):
            result.write([row, at, column], read(at) & 0xFFFFFFFF, mask)

    return _on_lines(x, axis, np.int64, task)


@lect.traced
def sort(x: Tensor, *, axis: int, descending: bool, context: kx.LoweringContext) -> Tensor:
    count, is_float = x.shape[axis], x.element_type.kind == "f"

    def flipped(value: Scalar) -> Scalar:
        return value if not descending else -value if is_float else ~value

    def task(lines: kx.Memory, result: kx.Memory, row: Scalar, column: Scalar) -> None:
        has_twins = kx.Variable(False)

        def key(at: Scalar, mask: Scalar) -> Scalar:
            value = lines.read([row, at, column], mask)
            if is_float:
                has_twins.value |= kx.fold(
                    "max", (value != value) | ((value == 0) & np.signbit(value))
                )
                value = kx.where(value == value, value, np.inf)
            return flipped(value)

        read, width = _sorted(context.machine, count, x.dtype, key)
        for at, mask in kx.vectors(count, width):
            result.write([row, at, column], flipped(read(at)), mask)
        # Only zeros and NaNs are equal and yet differ. These must keep their order.
        for _ in kx.when(has_twins.value if is_float else False):
            zero, nan = kx.Variable(0, np.int64), kx.Variable(0 if descending else count, np.int64)
            for k in kx.loop(count):
                value = lines[row, k, column]
                zero.value += ~(value <= 0) if descending else value < 0
                nan.value -= False if descending else value != value
            for k in kx.loop(count):
                value = lines[row, k, column]
                for place, is_its in (zero, value == 0), (nan, value != value):
                    for _ in kx.when(is_its):
                        result[row, place.value, column] = value
                        place.value += 1

    return _on_lines(x, axis, x.element_type, task)


def _is_long(op: lect.Operation) -> bool:
    return not sizes.nonnegative(
        _SHORTEST - 1 - op.operands[0].type.shape[op.attribute("axis", -1)]
    )


def _has_narrow_keys(op: lect.Operation) -> bool:
    return _is_long(op) and op.operands[0].type.element_type.carrier.bits <= 32


def _has_plain_values(op: lect.Operation) -> bool:
    element = op.operands[0].type.element_type
    return _is_long(op) and element.carrier is element and element.bits >= 32


KERNELS = [
    lect.Kernel(sorting.top_k, top_k, when=lambda op: takes_few(op) and _has_narrow_keys(op)),
    lect.Kernel(sorting.argsort, argsort, when=_has_narrow_keys),
    lect.Kernel(sorting.sort, sort, when=_has_plain_values),
]
