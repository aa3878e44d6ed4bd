"""Ops that only move elements. Fused into their readers, they cost nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import lect
import lect_kernel as kernel
from lect import LectError, Size, Tensor, sizes
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.shapes import (
    broadcast_element,
    is_one,
    normalize_axes,
    normalize_axis,
    replaced,
    require_broadcast,
    require_one_or,
)

_FAR = 1 << 62  # From here on, a number is how exporters say "to the end".


def resolve_shape(shape: Sequence[Any], count: Size) -> tuple[Size, ...]:
    """`shape` for `count` elements, with a -1 in it worked out."""
    given = [extent for extent in shape if extent != -1]
    message = f"cannot arrange {count} elements as {list(shape)}"
    known = math.prod(given)
    if len(given) < len(shape) - 1 or (len(given) < len(shape) and known == 0):
        raise LectError(message)
    resolved: list[Any] = [count // known if extent == -1 else extent for extent in shape]
    lect.require_equal(math.prod(resolved), count, message)
    return tuple(resolved)


@NnDialect.op
def reshape(x: Tensor, *, shape: Sequence[Size]) -> Tensor:
    """The same elements in row-major order. One size may be -1."""
    result = resolve_shape(shape, x.size)

    def element(*indices: Any) -> kernel.Scalar:
        flat = kernel.scalar(0)
        for i, extent in zip(indices, result, strict=True):
            flat = flat * extent + i
        return kernel.element(x, kernel.unflatten(flat, x.shape))

    return kernel.compute(result, element)


@NnDialect.op
def transpose(x: Tensor, *, axes: Sequence[int]) -> Tensor:
    """Axis k of the result is axis `axes[k]` of x."""
    order = normalize_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise LectError(f"needs {x.ndim} axes, not {list(axes)}")
    return kernel.compute(
        [x.shape[axis] for axis in order],
        lambda *i: kernel.element(x, [i[order.index(axis)] for axis in range(x.ndim)]),
    )


@NnDialect.op
def broadcast_to(x: Tensor, *, shape: Sequence[Size]) -> Tensor:
    """x, repeated along new leading axes and along those of size 1."""
    require_broadcast(x.shape, shape)
    return kernel.compute(shape, lambda *i: broadcast_element(x, i))


@NnDialect.op
def expand(x: Tensor, *, shape: Sequence[Size]) -> Tensor:
    """As `broadcast_to`, but a free size of x may also turn out to be 1 in a call."""
    message = f"cannot broadcast {list(x.shape)} to {list(shape)}"
    lect.require(len(shape) - x.ndim, message)
    pairs = list(zip(x.shape, shape[len(shape) - x.ndim :], strict=True))
    for extent, wanted in pairs:
        require_one_or(extent, wanted, message)

    def element(*indices: Any) -> kernel.Scalar:
        own = zip(indices[len(shape) - x.ndim :], pairs, strict=True)
        at = [
            i if n == m else 0 if sizes.nonnegative(1 - n) else i * (1 - is_one(n))
            for i, (n, m) in own
        ]
        return kernel.element(x, at)

    return kernel.compute(shape, element)


@NnDialect.op
def slice_(
    x: Tensor, *, starts: Sequence[Size], shape: Sequence[Size], steps: Sequence[int]
) -> Tensor:
    """The elements at `starts + index * steps` for each index of `shape`. See also `x[a:b:c]`."""
    if not len(starts) == len(shape) == len(steps) == x.ndim:
        raise LectError(f"needs a start, a size and a step for each of {x.ndim} axes")
    for start, count, step, extent in zip(starts, shape, steps, x.shape, strict=True):
        if isinstance(count, int) and count > 0:
            for end in (start, start + (count - 1) * step):
                lect.require(sizes.minimum(end, extent - 1 - end), "the slice is out of range")
    return kernel.compute(
        shape,
        lambda *i: kernel.element(x, [a + k * c for a, k, c in zip(starts, i, steps, strict=True)]),
    )


def narrowed(x: Tensor, axis: int, start: Size, count: Size) -> Tensor:
    """`count` elements from `start` along one axis, and all along the others."""
    starts, shape = replaced([0] * x.ndim, axis, start), replaced(x.shape, axis, count)
    return slice_(x, starts=starts, shape=shape, steps=[1] * x.ndim)


@NnDialect.op
def split(x: Tensor, *, sizes: Sequence[Size], axis: int = 0) -> tuple[Tensor, ...]:
    """The parts of x along `axis`, of the given sizes: the reverse of `concat`."""
    axis = normalize_axis(axis, x.ndim)
    message = f"cannot split {x.shape[axis]} elements into parts of {list(sizes)}"
    for size in sizes:
        lect.require(size, message)
    lect.require_equal(sum(sizes), x.shape[axis], message)
    starts = itertools.accumulate(sizes, initial=0)
    return tuple(narrowed(x, axis, start, size) for size, start in zip(sizes, starts, strict=False))


@NnDialect.op
def tile(x: Tensor, *, repeats: Sequence[Size]) -> Tensor:
    """Copies of x, end to end: `repeats[k]` of them along axis k."""
    if len(repeats) != x.ndim:
        raise LectError(f"needs {x.ndim} repeats, not {list(repeats)}")
    for count in repeats:
        lect.require(count, f"the repeats {list(repeats)} must not be negative")
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = reshape(x, shape=[n for extent in x.shape for n in (1, extent)])
    copies = broadcast_to(spaced, shape=[n for pair in pairs for n in pair])
    return reshape(copies, shape=[count * extent for count, extent in pairs])


@NnDialect.op
def identity(x: Tensor) -> Tensor:
    """x itself."""
    return x


def slice_bounds(part: slice, extent: Size) -> tuple[Size, Size, int]:
    """The start, count and step of a Python slice, whose ends may be sizes."""
    step = 1 if part.step is None else int(part.step)
    if step == 0:
        raise LectError("the step of a slice cannot be zero")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(end: Any, default: Size) -> Size:
        if end is None:
            return default
        end = end if isinstance(end, lect.Dim) else int(end)
        if isinstance(end, int) and abs(end) >= _FAR:
            return high if end > 0 else low
        if sizes.nonnegative(-end - 1):
            return sizes.maximum(end + extent, low)
        lect.require(end, f"the end {end} of a slice must not be negative")
        return sizes.minimum(end, high)

    start = clamped(part.start, low if step > 0 else high)
    stop = clamped(part.stop, high if step > 0 else low)
    span = stop - start if step > 0 else start - stop
    if step > 0 and (trimmed := _trimmed(extent, part.start, part.stop)) is not None:
        span = trimmed
    return start, sizes.maximum((span + abs(step) - 1) // abs(step), 0), step


def _trimmed(extent: Size, start: Any, stop: Any) -> Size | None:
    """The span of `x[a:-b]` for numbers a and b, or None to take it from the clamped ends.

    Those name the extent twice, so slices of slices would double its expression each time.
    One cut of an axis keeps them, since its two parts then add up to the extent again.
    """
    if isinstance(extent, int) or isinstance(start, lect.Dim) or isinstance(stop, lect.Dim):
        return None
    front, back = int(start or 0), 0 if stop is None or stop >= _FAR else -int(stop)
    if stop == 0 or not (0 <= front < _FAR and 0 <= back < _FAR and front + back):
        return None
    if (unclamped := _unclamped(extent)) is not None:
        return unclamped - front - back
    return extent - front - back if front and back else None


def _unclamped(extent: lect.Dim) -> Size | None:
    """The n of an extent that is `max(n, 0)`, also where that is spelled `a - min(a, b)`."""
    for atom in extent.atoms():
        for a, b in itertools.permutations(atom.arguments, 2):
            if atom.kind == "max" and b == 0 and extent == atom.as_size():
                return a
            if atom.kind == "min" and extent == a - atom.as_size():
                return a - b
    return None
