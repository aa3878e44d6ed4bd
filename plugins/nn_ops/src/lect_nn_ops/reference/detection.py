"""The kernels of the ops on boxes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import lect
from lect import LectError
from lect_nn_ops.ops import detection


def _bin_taps(
    start: float, length: float, bins: int, samples: int, extent: int
) -> tuple[Any, Any, int]:
    """The pixels and weights [bins, taps] of one axis of a box, and how many samples a bin has."""
    samples = samples or max(math.ceil(length / bins), 0)
    # Samples beyond the image weigh nothing, so a huge box need not list more than one of them.
    step = length / bins / max(samples, 1)
    edges = start + np.arange(bins)[:, None] * (length / bins)
    listed, first = samples, np.zeros((bins, 1))
    if step >= 0.5 and samples > 2 * extent + 8:
        listed = 2 * extent + 8
        first = np.clip(np.floor((-2 - edges) / step), 0, samples - listed)
    at = edges + (first + np.arange(listed) + 0.5) * step
    inside = (at >= -1) & (at <= extent)
    at = np.clip(at, 0, extent - 1)
    low = at.astype(np.int64)
    pixels = np.concatenate([low, np.minimum(low + 1, extent - 1)], axis=1)
    return pixels, np.concatenate([(low + 1 - at) * inside, (at - low) * inside], axis=1), samples


def _roi_align(
    x: Any,
    boxes: Any,
    batch_indices: Any,
    *,
    shape: tuple[int, int],
    mode: str,
    samples: int,
    scale: float,
    half_pixel: bool,
) -> Any:
    if np.any((batch_indices < 0) | (batch_indices >= len(x))):
        raise LectError(f"a box names an image outside the batch of {len(x)}")
    corners = boxes.astype(np.promote_types(boxes.dtype, np.float32)) * scale - 0.5 * half_pixel
    if not np.isfinite(corners).all():
        raise LectError("a box is not finite")
    pooled = np.zeros((len(boxes), x.shape[1], *shape), x.dtype)
    for out, box, item in zip(pooled, corners, batch_indices, strict=True):
        width, height = box[2:] - box[:2] if half_pixel else np.maximum(box[2:] - box[:2], 1)
        rows, row_weights, down = _bin_taps(box[1], height, shape[0], samples, x.shape[2])
        columns, column_weights, across = _bin_taps(box[0], width, shape[1], samples, x.shape[3])
        if down and across and x.size:
            weights = row_weights[:, :, None, None] * column_weights
            terms = x[item][:, rows[:, :, None, None], columns].astype(np.float64) * weights
            # ONNX takes the largest weighted corner, not the largest interpolated sample.
            out[...] = terms.max((2, 4)) if mode == "max" else terms.sum((2, 4)) / down / across
    return pooled


def _non_max_suppression(
    boxes: Any, scores: Any, limit: Any, max_overlap: Any, min_score: Any, *, centered: bool
) -> Any:
    boxes = boxes.astype(np.promote_types(boxes.dtype, np.float32))
    a, b = boxes[..., :2], boxes[..., 2:]
    lows, highs = (a - b / 2, a + b / 2) if centered else (np.minimum(a, b), np.maximum(a, b))
    areas = (highs - lows).prod(-1)
    chosen: list[tuple[int, int, int]] = []
    for item, kind in np.ndindex(scores.shape[:2]):
        low, high, area, score = lows[item], highs[item], areas[item], scores[item, kind]
        left = np.argsort(-score, kind="stable")
        if min_score is not None:
            left = left[score[left] > min_score.reshape(())]
        for _ in range(limit.item()):
            if not left.size:
                break
            best, left = left[0], left[1:]
            chosen.append((item, kind, best))
            sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
            shared = np.maximum(sides, 0).prod(-1)
            left = left[~(shared / (area[best] + area[left] - shared) > max_overlap.reshape(()))]
    return np.array(chosen, np.int64).reshape(-1, 3)


KERNELS = [
    lect.Kernel(detection.roi_align, _roi_align),
    lect.Kernel(detection.non_max_suppression, _non_max_suppression),
]
