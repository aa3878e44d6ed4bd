"""One spelling for each attribute, so that a pattern fits an op wherever that came from.

Axes count from the front, and are sorted where their order means nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lect import OpDefinition, Size, Tensor
from lect_nn_ops.ops import (
    activations,
    channel_shuffle,
    dynamic,
    gradients,
    indexing,
    normalization,
    packed,
    padding,
    reductions,
    resize,
    scatter,
    signal,
    sorting,
    sums,
    views,
)
from lect_nn_ops.shapes import normalize_axes, normalize_axis

_Normalizer = Callable[..., dict[str, Any]]


def _of(*ops: OpDefinition[..., Any]) -> Callable[[_Normalizer], _Normalizer]:
    def declare(function: _Normalizer) -> _Normalizer:
        for op in ops:
            op.normalizer(function)
        return function

    return declare


@_of(reductions.argmax, reductions.argmin, sums.cumsum, sums.cumprod, signal.dft, dynamic.unique)
@_of(indexing.gather, indexing.gather_elements, indexing.concat, views.split)
@_of(scatter.scatter_elements, scatter.update_slice, channel_shuffle.channel_shuffle)
@_of(sorting.argsort, sorting.sort, sorting.top_k)
def _axis(x: Tensor, *others: Any, axis: int, **rest: Any) -> dict[str, Any]:
    return {"axis": normalize_axis(axis, x.ndim)}


@_of(padding.one_hot)
def _new_axis(indices: Tensor, *, axis: int, **rest: Any) -> dict[str, Any]:
    return {"axis": normalize_axis(axis, indices.ndim + 1)}


@_of(packed.packed_matmul, packed.packed_gather)
def _matrix_axis(*operands: Any, axis: int, **rest: Any) -> dict[str, Any]:
    return {"axis": normalize_axis(axis, 2)}


@_of(sums.elementwise_add, gradients.elementwise_add_grad)
def _alignment(*operands: Tensor, axis: int) -> dict[str, Any]:
    x, y = operands[-2:]
    return {"axis": abs(x.ndim - y.ndim) if axis == -1 else axis}


@_of(reductions.reduce_sum, reductions.reduce_prod, reductions.reduce_mean)
@_of(reductions.reduce_max, reductions.reduce_min)
@_of(normalization.softmax, normalization.log_softmax)
@_of(normalization.norm, normalization.layer_norm, normalization.rms_norm)
def _axis_set(x: Tensor, *others: Any, axes: Sequence[int] | None, **rest: Any) -> dict[str, Any]:
    return {"axes": sorted(normalize_axes(axes, x.ndim))}


@_of(views.transpose)
def _permutation(x: Tensor, *, axes: Sequence[int]) -> dict[str, Any]:
    return {"axes": normalize_axes(axes, x.ndim)}


@_of(resize.resize)
def _resized_axes(
    x: Tensor, *others: Any, shape: Sequence[Size], axes: Sequence[int] | None, **rest: Any
) -> dict[str, Any]:
    return {"axes": normalize_axes(range(-len(shape), 0) if axes is None else axes, x.ndim)}


@_of(normalization.norm, normalization.layer_norm, normalization.rms_norm, normalization.lrn)
@_of(normalization.instance_norm, normalization.group_norm, normalization.batch_norm)
@_of(activations.leaky_relu, activations.elu, activations.celu, activations.hard_sigmoid)
def _coefficients(x: Tensor, *others: Any, **attributes: Any) -> dict[str, Any]:
    """A file holds 1e-5 as the float32 9.99999974e-6. An op that computes in f32 cannot tell."""
    if x.element_type.bits > 32:
        return {}
    with np.errstate(over="ignore"):
        narrow = {name: np.float32(v) for name, v in attributes.items() if type(v) is float}
    return {name: float(str(v)) for name, v in narrow.items() if float(v) == attributes[name]}
