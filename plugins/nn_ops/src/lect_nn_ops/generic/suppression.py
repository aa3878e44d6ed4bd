"""Non-maximum suppression. A task takes the boxes of one class, from the best score down."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
from lect import Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_nn_ops.generic.dynamic import total_size
from lect_nn_ops.ops import detection, elementwise, sums

_LANES = 8


class _Candidates:
    """A binary heap of boxes. Few are ever taken, so sorting them all would be wasted."""

    def __init__(self, capacity: lect.Size, dtype: Any) -> None:
        self._scores, self._boxes = kx.scratch([capacity], dtype), kx.scratch([capacity], np.int64)
        self.length = kx.Variable(0, np.int64)

    def append(self, score: Scalar, box: Scalar, is_wanted: Any) -> None:
        self._scores[self.length.value], self._boxes[self.length.value] = score, box
        self.length.value += is_wanted

    def heapify(self) -> None:
        parents = self.length.value // 2
        for k in kx.loop(parents):
            self._sift_down(parents - 1 - k, self._entry(parents - 1 - k))

    def pop(self) -> Scalar:
        best = self._boxes[0]
        self.length.value -= 1
        self._sift_down(0, self._entry(self.length.value))
        return best

    def _entry(self, at: Any) -> tuple[Scalar, Scalar]:
        return self._scores[at], self._boxes[at]

    def _sift_down(self, start: Any, entry: tuple[Scalar, Scalar]) -> None:
        length, hole = self.length.value, kx.Variable(start, np.int64)
        is_placed = kx.Variable(False, np.bool_)
        for _ in kx.loop(_depth(length)):
            left = 2 * hole.value + 1
            for _ in kx.when((left < length) & ~is_placed.value):
                right = kx.minimum(left + 1, length - 1)
                child = kx.where(_precedes(self._entry(right), self._entry(left)), right, left)
                rising = self._entry(child)
                is_placed.value = _precedes(entry, rising)
                self._scores[hole.value], self._boxes[hole.value] = rising
                hole.value = kx.where(is_placed.value, hole.value, child)
        self._scores[hole.value], self._boxes[hole.value] = entry


def _depth(length: Scalar) -> Scalar:
    """The exponent of the number as a float, which is at least that of its highest bit."""
    return (length.astype(np.float64).view(np.int64) >> 52) - 1023


def _precedes(a: tuple[Scalar, Scalar], b: tuple[Scalar, Scalar]) -> Any:
    """The higher score, with NaN last; of equals, the earlier box."""
    (score, box), (other, other_box) = a, b
    is_tie = (score == other) | (np.isnan(score) & np.isnan(other))
    return kx.where(is_tie, box < other_box, (score > other) | np.isnan(other))


def _corners(numbers: list[Scalar], centered: bool) -> list[Any]:
    """The low corner, the high corner and the area."""
    pairs = list(zip(numbers[:2], numbers[2:], strict=True))
    lows = [a - b / 2 if centered else np.minimum(a, b) for a, b in pairs]
    highs = [a + b / 2 if centered else np.maximum(a, b) for a, b in pairs]
    return [*lows, *highs, (highs[0] - lows[0]) * (highs[1] - lows[1])]


def _overlap(a: list[Scalar], b: list[Scalar]) -> Any:
    sides = [np.minimum(a[k + 2], b[k + 2]) - np.maximum(a[k], b[k]) for k in range(2)]
    shared = np.maximum(sides[0], 0) * np.maximum(sides[1], 0)
    return shared / (a[4] + b[4] - shared)


@lect.traced
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    max_overlap: Tensor,
    min_score: Tensor | None = None,
    *,
    centered: bool,
) -> Tensor:
    batch, classes, count = scores.shape
    dtype, tensor_type = boxes.element_type.carrier, boxes.ir_context.foundation.tensor_type
    most = elementwise.cast(limit, to=np.uint64 if limit.element_type.kind == "u" else np.int64)
    most = most.clip(0, np.iinfo(np.int64).max).astype(np.int64).reshape(1)
    max_overlap = max_overlap.reshape(1)
    min_score = None if min_score is None else min_score.reshape(1)

    def select(chosen: kx.Memory, counts: kx.Memory, item: Scalar, kind: Scalar) -> None:
        candidates, kept = _Candidates(count, dtype), kx.scratch([5, count], dtype)
        for box in kx.loop(count):
            score = scores[item, kind, box]
            candidates.append(score, box, True if min_score is None else score > min_score[0])
        candidates.heapify()
        found = kx.Variable(0, np.int64)
        for _ in kx.loop(candidates.length.value):
            for _ in kx.when(found.value < most[0]):
                box, hits = candidates.pop(), kx.Variable(0, np.int32, _LANES)
                own = _corners([boxes[item, box, k].astype(dtype) for k in range(4)], centered)
                for at, mask in kx.vectors(found.value, _LANES):
                    others = [kept.read([k, at], mask) for k in range(5)]
                    is_hit = _overlap(others, own) > max_overlap[0]
                    hits.value |= (is_hit if mask is None else is_hit & mask).astype(np.int32)
                for k, number in enumerate(own):
                    kept[k, found.value] = number
                chosen[item, kind, found.value] = box
                found.value += kx.fold("max", hits.value) == 0
        counts[item * classes + kind] = found.value

    types = tensor_type(scores.shape, np.int64), tensor_type([batch * classes], np.int64)
    chosen, counts = kx.launch(select, *types, tasks=[batch, classes], work=20 * scores.size)
    starts, total = sums.cumsum(counts, axis=0, exclusive=True), total_size(counts)

    def write(result: kx.Memory, item: Scalar, kind: Scalar) -> None:
        for k in kx.loop(counts[item * classes + kind]):
            for column, index in enumerate([item, kind, chosen[item, kind, k]]):
                result[starts[item * classes + kind] + k, column] = index

    return kx.launch(write, tensor_type([total, 3], np.int64), tasks=[batch, classes], work=total)


KERNELS = [lect.Kernel(detection.non_max_suppression, non_max_suppression)]
