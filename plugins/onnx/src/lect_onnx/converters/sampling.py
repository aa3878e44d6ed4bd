"""Sampling on grids and in boxes."""

from __future__ import annotations

from typing import Any

import lect
import lect_nn_ops as nn
from lect import LectError, Tensor, sizes
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.value import OnnxValue


@converter("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Any = "linear",
    padding_mode: Any = "zeros",
) -> Tensor:
    mode = mode.removeprefix("bi")  # The names before opset 20.
    return nn.grid_sample(
        x, grid, mode=mode, padding=padding_mode, align_corners=bool(align_corners)
    )


@converter("AffineGrid")
def affine_grid(theta: Tensor, size: OnnxValue, *, align_corners: int = 0) -> Tensor:
    extents, wide = size.sizes()[2:], theta.astype(theta.element_type.carrier)
    rank = len(extents)
    columns = wide.reshape(theta.shape[0], *[1] * rank, rank, rank + 1)
    grid = columns[..., rank]
    for axis, extent in enumerate(extents):
        steps = 2 * nn.iota(count=extent).astype(wide.dtype)
        at = steps / sizes.maximum(extent - 1, 1) if align_corners else (steps + 1) / extent
        grid = grid + (at - 1).reshape(extent, *[1] * (rank - axis)) * columns[..., rank - 1 - axis]
    return grid.astype(theta.element_type)


@converter("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: Any = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    node: NodeInfo,
) -> Tensor:
    if coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        raise LectError(f"there is no transformation {coordinate_transformation_mode!r}")
    return nn.roi_align(
        x,
        rois,
        batch_indices,
        shape=(output_height, output_width),
        mode=mode,
        samples=sampling_ratio,
        scale=spatial_scale,
        half_pixel=node.opset >= 16 and coordinate_transformation_mode == "half_pixel",
    )


@converter("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Any = 0,
    max_overlap: Any = 0.0,
    min_score: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Any:
    return nn.non_max_suppression(
        boxes,
        scores,
        lect.constant(limit) if isinstance(limit, int) else limit,
        max_overlap,
        min_score,
        centered=bool(center_point_box),
    )
