"""Ops on the boxes of object detectors."""

from __future__ import annotations

from typing import Literal

import numpy as np

import lect
from lect import LectError, ShapedType, Tensor, sizes
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.shapes import common_element


@NnDialect.op(traits=[lect.Pure])
def roi_align(
    x: Tensor,
    boxes: Tensor,
    batch_indices: Tensor,
    *,
    shape: tuple[int, int],
    mode: Literal["avg", "max"] = "avg",
    samples: int = 0,
    scale: float = 1.0,
    half_pixel: bool = True,
) -> ShapedType:
    """Each box (x1, y1, x2, y2), times `scale`, of an NCHW image, pooled to `shape`. As in ONNX.

    A bin has `samples` by `samples` points, or about one for each pixel if that is 0.
    """
    element = common_element(x, boxes, kinds="f")
    common_element(batch_indices, kinds="iu")
    if (x.ndim, boxes.ndim, batch_indices.ndim) != (4, 2, 1):
        raise LectError("needs an NCHW image, a matrix of boxes and a vector of indices")
    if min(shape) < 1 or samples < 0:
        raise LectError(f"cannot pool to {list(shape)} with {samples} samples")
    lect.require_equal(boxes.shape[1], 4, "a box has four coordinates")
    count = lect.require_equal(boxes.shape[0], batch_indices.shape[0], "needs an index a box")
    return x.ir_context.foundation.tensor_type([count, x.shape[1], *shape], element)


@NnDialect.op  # Not Pure, as it defines a size: see `dynamic.py`.
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    max_overlap: Tensor,
    min_score: Tensor | None = None,
    *,
    centered: bool = False,
) -> ShapedType:
    """Rows (item, class, box) of the best boxes, up to `limit` a class, that do not overlap more.

    `boxes` is [batch, boxes, 4], as two corners or, if `centered`, as centre and size. `scores` is
    [batch, classes, boxes]. Overlap is intersection over union. Scores must exceed `min_score`.
    """
    common_element(boxes, scores, kinds="f")
    common_element(limit, kinds="iu")
    message = f"cannot rank the boxes {list(boxes.shape)} by the scores {list(scores.shape)}"
    if (boxes.ndim, scores.ndim) != (3, 3):
        raise LectError(message)
    for actual, wanted in zip(boxes.shape, (scores.shape[0], scores.shape[2], 4), strict=True):
        lect.require_equal(actual, wanted, message)
    for bound in (limit, max_overlap, min_score):
        if bound is not None:
            lect.require_equal(bound.size, 1, "the limit and the thresholds are single numbers")
    return boxes.ir_context.foundation.tensor_type([sizes.fresh(), 3], np.int64)
