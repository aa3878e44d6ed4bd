"""The indices at which a chain of inlined formulas reads, and when they have grown too large.

A reshape uses the whole position in each of its indices, so every reshape that does not cancel
against another doubles the expression. Past a limit, storing a copy is cheaper than the divisions.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from lect import Size, sizes
from lect_kernel.compiler.fuse.formula import Access
from lect_kernel.language.indices import binding, own_indices

_MAX_OPERATIONS = 24


def compose(access: Access, at: Sequence[Size]) -> tuple[Size, ...]:
    """Where the load reads for its formula's element `at`. A computed index may be any."""
    values, unknown = binding(at), own_indices(access.shape)
    return tuple(
        unknown[axis] if index is None else sizes.substitute(index, values)
        for axis, index in enumerate(access.indices)
    )


def has_outgrown(composed: Sequence[Size], *parts: Sequence[Size | None]) -> bool:
    """Whether indices are over the limit, and larger than all those that they were composed of."""
    count = sum(map(_operations, composed))
    return count > _MAX_OPERATIONS and count > sum(_operations(i) for part in parts for i in part)


@lru_cache(maxsize=1 << 12)
def _operations(index: Size | None) -> int:
    """The divisions and extrema of loop indices in it, counted as often as they are nested."""
    if index is None or isinstance(index, int):
        return 0
    varying = [a for a in set(index.atoms()) if a.kind != "symbol" and a.as_size().indices]
    return sum(1 + sum(map(_operations, atom.arguments)) for atom in varying)
