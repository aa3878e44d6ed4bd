"""The loop indices of kernels. In text, they are `$0`, `$task0` and `$lane8`."""

from __future__ import annotations

from collections.abc import Sequence

from lect import Operation, Size, sizes
from lect.sizes import Index

TASK = Index("task", 0)
"""The number of the task that runs a loop kernel's body."""

TASK_RANGE = Index("task", 1), Index("task", 2)
"""Under the default schedule, the start and end of the consecutive tasks that a thread runs."""


def loop_index(number: int) -> Index:
    """A kernel numbers its indices in the order in which it binds them, a formula's axes first."""
    return Index("", number)


def lane_index(count: int) -> Index:
    """The index that is 0, 1, 2, ... across a vector of `count` lanes."""
    return Index("lane", count)


def lane_count(index: Index) -> int | None:
    """The lanes of a `lane_index`, and None for any other."""
    return index.number if index.kind == "lane" else None


def bound_index(op: Operation) -> Index:
    """The index that a `kernel.for`, `kernel.reduce` or `kernel.bind` defines."""
    if (index := Index.parse(op.attribute("symbol"))) is None:
        raise op.error(f"cannot use {op.attribute('symbol')!r} as its index")
    return index


def own_indices(shape: Sequence[Size]) -> tuple[Size, ...]:
    """The indices of a formula's element."""
    return tuple(0 if n == 1 else sizes.symbol(loop_index(a), n) for a, n in enumerate(shape))


def binding(values: Sequence[Size]) -> dict[Index, Size]:
    """The substitution that evaluates a formula at one element."""
    return {loop_index(axis): value for axis, value in enumerate(values)}
