"""The rules of ops that move, pick and combine elements. Slices and pads go by their formulas."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import LectError, Operation, Tensor, Value
from lect_autodiff.rules.table import restated, rule
from lect_autodiff.tape import RECORDERS, Tape, clone, zeros_like

rule(nn.identity, nn.broadcast_to)(lambda g, y, x, **_: g)
rule(nn.reshape)(lambda g, y, x, shape: g.reshape(x.shape))
rule(nn.transpose)(
    lambda g, y, x, axes: g.transpose(np.argsort(np.mod(axes, x.ndim or 1)).tolist())
)
rule(nn.concat)(
    lambda g, y, *parts, axis: nn.split(g, sizes=[x.shape[axis] for x in parts], axis=axis)
)
rule(nn.split)(lambda g, y, x, sizes, axis: nn.concat(*g, axis=axis) if len(sizes) > 1 else g)


def _as_it_is(tape: Tape, op: Operation, values: Mapping[Value, Value]) -> Sequence[Value]:
    copy = clone(op, values)
    tape.record(copy, copy.operands, copy.results, lambda cotangents: cotangents)
    return copy.results


RECORDERS["kernel.materialize"] = _as_it_is


@rule(nn.bitcast)
def _bitcast(g: Tensor, y: Tensor, x: Tensor, to: Any) -> Tensor:
    if x.type is not y.type:
        raise LectError(f"nn.bitcast: the bits of {x.element_type} as {to} have no gradient")
    return g


@rule(nn.gather)
def _gather(g: Tensor, y: Tensor, x: Tensor, indices: Tensor, axis: int) -> Any:
    axis %= x.ndim
    order = [axis, *range(axis), *range(axis + 1, x.ndim)]
    rows = g.reshape(*x.shape[:axis], indices.size, *x.shape[axis + 1 :]).transpose(order)
    places = indices.reshape(indices.size, 1)
    total = nn.scatter_nd(zeros_like(x).transpose(order), places, rows, reduction="add")
    return total.transpose(np.argsort(order).tolist()), None


@rule(nn.gather_elements)
def _gather_elements(g: Tensor, y: Tensor, x: Tensor, indices: Tensor, axis: int) -> Any:
    return nn.scatter_elements(zeros_like(x), indices, g, axis=axis, reduction="add"), None


def _scatter_rule(scatter: lect.OpDefinition, gather: lect.OpDefinition) -> Callable[..., Any]:
    def cotangents(
        g: Tensor, y: Tensor, x: Tensor, at: Tensor, new: Tensor, reduction: str, **axis: int
    ) -> Any:
        def read(tensor: Tensor) -> Any:
            return gather(tensor, at, **axis)

        def onto(start: Tensor, updates: Tensor, reduction: str) -> Any:
            return scatter(start, at, updates, reduction=reduction, **axis)

        if reduction == "add":
            return g, None, read(g)
        if reduction == "none":  # Of several updates for one place, only the last counts.
            numbers = nn.iota(count=new.size).reshape(new.shape) + 1
            last = onto(zeros_like(x).astype(np.int64), numbers, "none")
            return nn.select(last == 0, g, 0), None, nn.select(read(last) == numbers, read(g), 0)
        if reduction == "mul":
            zeros = onto((x == 0).astype(np.int64), (new == 0).astype(np.int64), "add")
            factors = [nn.select(each == 0, 1, each) for each in (x, new)]
            product = g * onto(factors[0], factors[1], "mul")
            of_x = nn.select(zeros == (x == 0), product / factors[0], 0)
            return of_x, None, nn.select(read(zeros) == (new == 0), read(product) / factors[1], 0)
        kept, taken = ((a == b).astype(x.element_type) for a, b in ((x, y), (new, read(y))))
        share = g / onto(kept, taken, "add")
        return share * kept, None, read(share) * taken

    return cotangents


rule(nn.scatter_elements)(_scatter_rule(nn.scatter_elements, nn.gather_elements))
rule(nn.scatter_nd)(_scatter_rule(nn.scatter_nd, nn.gather_nd))


@rule(nn.unique)
def _unique(g: Sequence[Tensor], y: Sequence[Tensor], x: Tensor, axis: int, sort: bool) -> Any:
    """Equal slices share it, as ties do."""
    _, _, which, counts = y
    shape = [-1 if k == axis % x.ndim else 1 for k in range(x.ndim)]
    return nn.gather(g[0] / counts.astype(x.element_type).reshape(shape), which, axis=axis)


def _axes(x: Tensor, axes: Sequence[int] | None) -> list[int]:
    return list(range(x.ndim)) if axes is None else [axis % x.ndim for axis in axes]


def _with_kept_axes(y: Tensor, x: Tensor, axes: Sequence[int] | None) -> Tensor:
    return y.reshape([1 if k in _axes(x, axes) else n for k, n in enumerate(x.shape)])


rule(nn.reduce_sum)(lambda g, y, x, axes, keepdims: _with_kept_axes(g, x, axes))


@rule(nn.reduce_mean)
def _mean(g: Tensor, y: Tensor, x: Tensor, axes: Sequence[int] | None, keepdims: bool) -> Tensor:
    count, wide = math.prod(x.shape[k] for k in _axes(x, axes)), x.element_type.carrier
    return _with_kept_axes(g, x, axes).astype(wide) / lect.constant(count, wide)


@rule(nn.reduce_max, nn.reduce_min)
def _extreme(g: Tensor, y: Tensor, x: Tensor, axes: Sequence[int] | None, keepdims: bool) -> Tensor:
    is_it = x == _with_kept_axes(y, x, axes)
    ties = nn.reduce_sum(is_it.astype(x.element_type.carrier), axes=axes, keepdims=True)
    return nn.select(is_it, _with_kept_axes(g, x, axes).astype(ties.element_type) / ties, 0)


@rule(nn.reduce_prod)
def _product(g: Tensor, y: Tensor, x: Tensor, axes: Sequence[int] | None, keepdims: bool) -> Tensor:
    """The product of the others, without a division, so that zeros do no harm."""
    reduced = _axes(x, axes)
    order = [*(k for k in range(x.ndim) if k not in reduced), *reduced]
    moved = x.transpose(order)
    lines = moved.reshape(
        *moved.shape[: x.ndim - len(reduced)], math.prod(x.shape[k] for k in reduced)
    )
    before, after = (nn.cumprod(lines, exclusive=True, reverse=side) for side in (False, True))
    others = (before * after).reshape(moved.shape).transpose(np.argsort(order).tolist())
    return _with_kept_axes(g, x, axes) * others


@rule(nn.cumsum)
def _cumsum(g: Tensor, y: Tensor, x: Tensor, reverse: bool, **attributes: Any) -> Any:
    return nn.cumsum(g, reverse=not reverse, **attributes)


@restated(nn.cumprod)
def _cumprod(x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    def step(carried: Any, *at: Any) -> Any:
        return carried[0] * kernel.element(x, at), carried[0]

    return kernel.scan(
        x.shape, step, axis=axis, initial=(1, 1), reverse=reverse, dtype=x.element_type
    )[exclusive]
