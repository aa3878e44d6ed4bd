"""Index arithmetic for tiled loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from lect import Size, Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx


def ceil_div(size: Any, step: Any) -> Any:
    return (size + step - 1) // step


def even_split(count: Size, most: int) -> int:
    """The size of the fewest equal parts of `count` that hold at most `most`, or else one."""
    most = max(most, 1)
    return int(ceil_div(count, ceil_div(count, most))) if isinstance(count, int) and count else most


def pinned(index: Any) -> Size:
    """An index that is computed here, once, and not again in each address that has it."""
    size = kx.as_size(index)
    return size if isinstance(size, int) else kx.as_size(kx.Variable(index).value)


def grid(shape: Sequence[Size]) -> Iterator[tuple[Scalar, ...]]:
    """A loop nest over the indices of a shape."""
    if not shape:
        yield ()
        return
    for i in kx.loop(shape[0]):
        for rest in grid(shape[1:]):
            yield i, *rest


def tail_mask(start: Any, extent: Size, width: int) -> Scalar | None:
    """For a vector at `start`, a multiple of its `width`: the lanes below `extent`, if not all."""
    return None if extent % width == 0 else kx.first_lanes(extent - start, width)


def batch_indices(matrices: Tensor, batch: Sequence[Any]) -> list[Any]:
    """The indices of the axes before the last two, for those of a batch that they broadcast to."""
    extents = matrices.shape[:-2]
    own = batch[len(batch) - len(extents) :]
    return [0 if extent == 1 else i for i, extent in zip(own, extents, strict=True)]
