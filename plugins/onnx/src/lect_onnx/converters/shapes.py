"""Ops that read a shape, or give the same elements another."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import lect
import lect_nn_ops as nn
from lect import LectError, Tensor
from lect_onnx.converters.axes import axis_mask, count_before, length_of, normalized, without_axes
from lect_onnx.converters.broadcasting import expanded, joint_shape, require_one_or
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.value import OnnxValue, sizes_of, sizes_tensor


@converter("Identity")
def identity(x: OnnxValue) -> OnnxValue:
    return x


@converter("Shape")
def shape_of(x: OnnxValue, *, start: int = 0, end: int | None = None) -> OnnxValue:
    return OnnxValue.of(np.array(x.shape[start:end], object))


@converter("Size")
def size_of(x: OnnxValue) -> OnnxValue:
    return OnnxValue.of(np.array(x.size, object))


@converter("Reshape")
def reshape(x: Tensor, shape: OnnxValue, *, allowzero: int = 0) -> Tensor:
    if shape.known is not None:
        extents = enumerate(shape.sizes())
        return x.reshape([x.shape[k] if n == 0 and not allowzero else n for k, n in extents])
    wanted, rank = shape.tensor, length_of(shape)
    if not allowzero:
        wanted = nn.select(wanted == 0, sizes_tensor([*x.shape, *[0] * rank][:rank]), wanted)
    rest = nn.floor_divide(lect.constant(x.size, np.int64), nn.reduce_prod(abs(wanted)))
    return x.reshape(sizes_of(nn.select(wanted == -1, rest, wanted)))


@converter("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else normalized(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@converter("Squeeze")
def squeeze(x: Tensor, axes: OnnxValue | None, *, node: NodeInfo) -> Tensor:
    if axes is None:
        return x.reshape([n for n in x.shape if not node.assumptions.is_equal(n, 1)])
    if (known := axes.integers()) is None:
        return x.reshape(without_axes(x.shape, axes))
    dropped = {normalized(axis, x.ndim) for axis in known}
    for axis in sorted(dropped):
        lect.require_equal(x.shape[axis], 1, f"cannot squeeze axis {axis} of {list(x.shape)}")
    return x.reshape([extent for axis, extent in enumerate(x.shape) if axis not in dropped])


@converter("Unsqueeze")
def unsqueeze(x: Tensor, axes: OnnxValue) -> Tensor:
    rank = x.ndim + length_of(axes)
    if (known := axes.integers()) is None:
        is_new = axis_mask(axes, rank)
        old = nn.gather(sizes_tensor([*x.shape, 1]), count_before(~is_new))
        return x.reshape(sizes_of(nn.select(is_new, 1, old)))
    shape = list(x.shape)
    for axis in sorted(normalized(axis, rank) for axis in known):
        shape.insert(axis, 1)
    return x.reshape(shape)


@converter("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return nn.transpose(x, axes=range(x.ndim)[::-1] if perm is None else perm)


@converter("Expand")
def expand(x: Tensor, shape: OnnxValue, *, node: NodeInfo) -> Tensor:
    length_of(shape)
    result = joint_shape(node, x.shape, shape.sizes())
    for wanted, extent in zip(shape.sizes()[::-1], result[::-1], strict=False):
        require_one_or(wanted, extent)
    x = expanded(x, result)
    return x if tuple(result) == x.shape else nn.broadcast_to(x, shape=result)


@converter("Tile")
def tile(x: Tensor, repeats: OnnxValue) -> Tensor:
    return nn.tile(x, repeats=repeats.sizes())


@converter("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else nn.concat(*parts, axis=axis)


def _is_depth_last(mode: str) -> bool:
    """Whether a channel's number ends, and does not start, with its depth."""
    if mode not in ("DCR", "CRD"):
        raise LectError(f"there is no mode {mode!r}")
    return mode == "DCR"


@converter("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    block, depth = (blocksize, blocksize), channels // blocksize**2
    if _is_depth_last(mode):
        blocks = x.reshape(batch, *block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, *block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * blocksize, width * blocksize)


@converter("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = (0, 3, 5, 1, 2, 4) if _is_depth_last(mode) else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, rows, columns)
