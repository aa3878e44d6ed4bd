"""Ops that surround a tensor, or fill part of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import lect
import lect_kernel as kernel
from lect import LectError, Size, Tensor, sizes
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.ops.elementwise import select
from lect_nn_ops.ops.indexing import iota
from lect_nn_ops.shapes import common_element, normalize_axis, require_rank


@NnDialect.op
def pad(
    x: Tensor,
    value: Tensor | None = None,
    *,
    pads: Sequence[Size],
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    """x with more elements around it: `value` or 0, or its own as in `np.pad`.

    `pads` holds the count at the begin of each axis, then at each end. Negative ones crop first.
    """
    element = common_element(x, value)
    if len(pads) != 2 * x.ndim:
        raise LectError(f"the pads must have {2 * x.ndim} entries, not {list(pads)}")
    if value is not None and value.size != 1:
        raise LectError(f"the value must be one element, not of shape {list(value.shape)}")
    axes = list(zip(x.shape, pads[: x.ndim], pads[x.ndim :], strict=True))
    shape = [extent + before + after for extent, before, after in axes]
    for extent in shape:
        lect.require(extent, f"the pads {list(pads)} crop more than the shape {list(x.shape)}")
    if mode == "constant":
        source = kernel.padded(x, 0 if value is None else value)
        return kernel.compute(
            shape, lambda *i: source[tuple(k - b for k, b in zip(i, pads, strict=False))], element
        )
    sources = [_source_along(mode, *axis) for axis in axes]
    return kernel.compute(
        shape, lambda *i: kernel.element(x, [at(k) for at, k in zip(sources, i, strict=True)])
    )


def _source_along(mode: str, extent: Size, before: Size, after: Size) -> Any:
    """The function from an index of the result to the index that it copies."""
    start = -sizes.minimum(before, 0)
    kept = extent - start + sizes.minimum(after, 0)
    if sizes.nonnegative(-before) and sizes.nonnegative(-after):
        return lambda i: i + start
    length = extent + before + after
    lect.require(kept - sizes.minimum(length, 1), f"cannot {mode}-pad an empty axis")
    last = kept - 1

    def source(i: Any) -> Any:
        at = i - before - start
        if mode == "edge":
            return start + np.minimum(np.maximum(at, 0), last)  # type: ignore[arg-type]
        if mode == "wrap":
            return start + at % kept
        # One reflection at each end needs no division.
        once = sizes.nonnegative(last - before) and sizes.nonnegative(last - after)
        at = np.maximum(at, -at) if once else at % (2 * last)
        return start + np.minimum(at, 2 * last - at)

    return source


@NnDialect.op
def trilu(x: Tensor, *, k: Size = 0, upper: bool = True) -> Tensor:
    """The upper or lower triangle of each matrix, from diagonal k on, and zeros elsewhere."""
    require_rank(x, 2)
    diagonal = iota(count=x.shape[-1]) - iota(count=x.shape[-2])[:, None]
    return select(diagonal >= k if upper else diagonal <= k, x, lect.constant(0, x.element_type))


@NnDialect.op
def one_hot(indices: Tensor, *, depth: Size, axis: int = -1) -> Tensor:
    """Bools along a new axis, true at each index. Negative ones count from the end.

    An index that is out of range gives none that is true.
    """
    signed = common_element(indices, kinds="iu").kind == "i"
    axis = normalize_axis(axis, indices.ndim + 1)
    wide = indices.astype(np.int64)
    wide = select(wide < 0, wide + depth, wide) if signed else wide
    classes = iota(count=depth).reshape(depth, *[1] * (indices.ndim - axis))
    return wide.reshape(*indices.shape[:axis], 1, *indices.shape[axis:]) == classes
