"""Ops that read and write elements at positions that are data."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import LectError, Tensor
from lect_onnx.converters.axes import normalized
from lect_onnx.importing.registry import converter
from lect_onnx.importing.value import OnnxValue


@converter("Gather")
def gather(x: Tensor, indices: OnnxValue, *, axis: int = 0) -> Any:
    if indices.ndim == 0 and (known := indices.integers()):
        return x[(slice(None),) * normalized(axis, x.ndim) + (known[0],)]
    return nn.gather(x, indices.tensor, axis=axis)


@converter("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return nn.gather_elements(x, indices, axis=axis)


@converter("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return nn.gather_nd(x, indices, batch_dims=batch_dims)


@converter("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Any:
    return _scatter(
        functools.partial(nn.scatter_elements, axis=axis), x, indices, updates, reduction
    )


@converter("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Any:
    return _scatter(nn.scatter_nd, x, indices, updates, reduction)


def _scatter(
    op: Callable[..., Any], x: Tensor, indices: Tensor, updates: Tensor, reduction: str
) -> Any:
    if reduction != "mean":
        return op(x, indices, updates, reduction=reduction)
    element = x.element_type
    wide = {"f": np.float64, "i": np.int64, "u": np.uint64}[element.kind]
    ones = [nn.broadcast_to(np.ones((), wide), shape=each.shape) for each in (x, updates)]
    count = op(ones[0], indices, ones[1], reduction="add")
    total = op(x.astype(wide), indices, updates.astype(wide), reduction="add")
    return (total / count if element.kind == "f" else total // count).astype(element)


@converter("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    if mode not in ("linear", "circular"):
        raise LectError(f"there is no mode {mode!r}")
    axis = normalized(axis, cache.ndim)
    positions = _along(nn.iota(count=update.shape[axis]), axis, cache.ndim)
    if starts is not None:
        positions += _along(starts, 0, cache.ndim)
    if mode == "circular":
        positions %= cache.shape[axis]
    indices = nn.broadcast_to(positions, shape=update.shape)
    return nn.scatter_elements(cache, indices, update, axis=axis)


@converter("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    time = _along(nn.iota(count=x.shape[time_axis]), time_axis, x.ndim)
    length = _along(lengths, batch_axis, x.ndim)
    source = nn.select(time < length, length - 1 - time, time)
    return nn.gather_elements(x, nn.broadcast_to(source, shape=x.shape), axis=time_axis)


def _along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return vector.reshape([vector.size if k == axis else 1 for k in range(rank)])
