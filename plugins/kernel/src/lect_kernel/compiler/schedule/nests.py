"""Loop nests for a stage, reshaped so that their innermost loops run along memory."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import lect
from lect import Dim, Size, sizes
from lect.sizes import Index
from lect_kernel.language import ops
from lect_kernel.language.indices import bound_index


@dataclass(frozen=True)
class Nest:
    """Loops, outermost first. `indices` gives the original indices in terms of `loops`."""

    loops: list[Index]
    extents: list[Size]
    indices: dict[Index, Size]

    def stride(self, offset: Size, loop: int = -1) -> Size | None:
        """How far an original offset moves along a loop, by default the innermost, if evenly."""
        parts = sizes.split(sizes.substitute(offset, self.indices), self.loops[loop])
        return parts[0] if parts else None

    def at(self, values: Sequence[Size]) -> dict[Index, Size]:
        """The original indices, where the loops have these values."""
        known = dict(zip(self.loops, values, strict=True))
        return {name: sizes.substitute(index, known) for name, index in self.indices.items()}


def make_nest(
    loops: Iterable[tuple[Index, Size]], offsets: Sequence[Size], pinned: Collection[Index]
) -> Nest:
    """Merges loops that all `offsets` run through as one, and splits those that they divide.

    `pinned` indices are used for more than offsets, and so keep their values. The others may
    leave their ranges, so substitute them into `offsets`, and not into the indices of each axis.
    """
    merged: list[tuple[Index, Size]] = []
    indices: dict[Index, Size] = {}
    for name, extent in loops:
        indices[name] = 0
        if extent == 1:
            continue
        is_free = merged and merged[-1][0] not in pinned and name not in pinned
        if is_free and all(_continues(offset, merged[-1][0], name, extent) for offset in offsets):
            extent *= merged.pop()[1]
        merged.append((name, extent))
    own: list[Index] = []
    extents: list[Size] = []
    for name, extent in merged:
        divisors = [d for offset in offsets for d in _divisors(offset, name) if extent % d == 0]
        parts = [extent // divisors[0], divisors[0]] if divisors else [extent]
        names = [Index(kind, name.number) for kind in ("major", "minor")[: len(parts)]]
        own += names
        extents += parts
        indices[name] = sizes.flat_index([*map(sizes.symbol, names, parts)], parts)
    return Nest(own, extents, indices)


def _continues(offset: Size, outer: Index, inner: Index, extent: Size) -> bool:
    far, near = sizes.split(offset, outer), sizes.split(offset, inner)
    return far is not None and near is not None and far[0] == near[0] * extent


def _divisors(offset: Size, name: Index) -> Iterator[Size]:
    """What an index is divided by in an offset, innermost division first."""
    for atom in offset.atoms() if isinstance(offset, Dim) else ():
        if atom.kind in ("//", "%") and name in atom.variables:
            numerator, divisor = atom.arguments
            yield from _divisors(numerator, name)
            parts = sizes.split(numerator, name)
            if parts and parts[0] == 1 and not sizes.indices(divisor):
                yield divisor


def pinned_indices(block: lect.Block) -> set[Index]:
    """The indices that a stage uses as values, or as the extents of reductions."""
    inside = [inner for op in block for inner in op.walk()]
    values = [op.attribute("size") for op in inside if op.definition is ops.index]
    return {*sizes.indices(*values), *extent_indices(block)}


def extent_indices(block: lect.Block) -> frozenset[Index]:
    inside = [inner for op in block for inner in op.walk() if inner.definition is ops.reduce]
    return sizes.indices(*[op.attribute("extent") for op in inside])


def nested_reductions(op: lect.Operation) -> list[lect.Operation]:
    """A reduction and those directly inside it that combine in the same way."""
    chain = [op]
    while True:
        block = chain[-1].regions[0].block
        inner = block.first
        if len(block) != 2 or inner is None or inner.definition is not ops.reduce:
            return chain
        outer_names = {bound_index(link) for link in chain}
        is_square = outer_names.isdisjoint(sizes.indices(inner.attribute("extent")))
        if inner.attribute("function") != op.attribute("function") or not is_square:
            return chain
        chain.append(inner)
