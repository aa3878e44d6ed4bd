"""The rules on shapes, axes and types that the ops share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import LectError, Size, Tensor, sizes


def broadcast_shapes(*shapes: Sequence[Size]) -> tuple[Size, ...]:
    """NumPy's rule. Only a constant 1 broadcasts: sizes that are not known must turn out equal."""
    message = f"cannot broadcast the shapes {' and '.join(str(list(shape)) for shape in shapes)}"
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent != 1:
                result[axis] = lect.require_equal(result[axis], extent, message)
    return tuple(result)


def require_shape(shape: Sequence[Size], wanted: Sequence[Size], name: str) -> None:
    message = f"{name} must have the shape {list(wanted)}, not {list(shape)}"
    if len(shape) != len(wanted):
        raise LectError(message)
    for extent, other in zip(shape, wanted, strict=True):
        lect.require_equal(extent, other, message)


def require_broadcast(shape: Sequence[Size], to: Sequence[Size]) -> None:
    """States that `shape` broadcasts to the other, which itself stays as it is."""
    message = f"cannot broadcast {list(shape)} to {list(to)}"
    lect.require(len(to) - len(shape), message)
    for extent, wanted in zip(shape[::-1], to[::-1], strict=False):
        if extent != 1:
            lect.require_equal(extent, wanted, message)


def is_one(size: Size) -> Size:
    """1 if the size is 1, and else 0."""
    return sizes.maximum(sizes.minimum(size, 2 - size), 0)


def require_one_or(size: Size, other: Size, message: str) -> None:
    if size not in (1, other):
        distances = [sizes.maximum(size - allowed, allowed - size) for allowed in (1, other)]
        lect.require(-sizes.minimum(*distances), message)


def require_rank(x: Tensor, least: int) -> None:
    if x.ndim < least:
        raise LectError(f"needs {least} axes or more, not the shape {list(x.shape)}")


def divide_exactly(count: Size, parts: int, what: str) -> Size:
    message = f"cannot divide {count} {what} into {parts} groups"
    lect.require(parts - 1, message)
    lect.require(-(count % parts), message)
    return count // parts


def broadcast_indices(shape: Sequence[Size], indices: Sequence[Any]) -> list[Any]:
    """The indices into `shape` for those of a shape that it is broadcast to."""
    own = indices[len(indices) - len(shape) :]
    return [0 if extent == 1 else i for i, extent in zip(own, shape, strict=True)]


def broadcast_element(x: Tensor, indices: Sequence[Any]) -> kernel.Scalar:
    return kernel.element(x, broadcast_indices(x.shape, indices))


def listed(items: Any) -> list[Any]:
    """Axes or sizes, which NumPy takes as a sequence, as an array, or one alone."""
    many = isinstance(items, Sequence) or (isinstance(items, np.ndarray) and items.ndim > 0)
    return list(items) if many else [items]


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise LectError(f"there is no axis {axis} at rank {rank}")
    return axis % rank


def normalize_axes(axes: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Axes counted from the front, in their order. None means all."""
    if axes is None:
        return tuple(range(rank))
    found = tuple(normalize_axis(axis, rank) for axis in listed(axes))
    if len(set(found)) != len(found):
        raise LectError(f"the axes {axes} name one twice")
    return found


def replaced(items: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    """A shape or indices, with others in place of the one at `axis`."""
    return (*items[:axis], *new, *items[axis + 1 :])


_KIND_NAMES = {"b": "bools", "i": "integers", "f": "floats", "c": "complex numbers"}


def common_element(*operands: Tensor | None, kinds: str = "biufc") -> lect.ElementType:
    """The element type that all the operands must have, which must be of one of NumPy's `kinds`."""
    elements = list(dict.fromkeys(x.element_type for x in operands if x is not None))
    if len(elements) != 1:
        found = " and ".join(map(str, elements)) or "none"
        raise LectError(f"needs operands of one element type, but got {found}; cast them first")
    if elements[0].kind not in kinds:
        wanted = " or ".join(name for kind, name in _KIND_NAMES.items() if kind in kinds)
        raise LectError(f"takes {wanted}, not {elements[0]}")
    return elements[0]
