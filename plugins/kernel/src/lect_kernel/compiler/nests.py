"""Loop nests for a stage, reshaped so that their innermost loops run along memory."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import lect
from lect import Dim, Size, sizes
from lect_kernel.language import ops


@dataclass(frozen=True)
class Nest:
    """Loops, outermost first. `indices` gives the original indices in terms of `loops`."""

    loops: list[Dim]
    extents: list[Size]
    indices: dict[str, Size]

    def stride(self, offset: Size, loop: int = -1) -> Size | None:
        """How far an original offset moves along a loop, by default the innermost, if evenly."""
        parts = sizes.split(sizes.substitute(offset, self.indices), self.loops[loop].name or "")
        return parts[0] if parts else None

    def at(self, values: Sequence[Size]) -> dict[str, Size]:
        """The original indices, where the loops have these values."""
        known = {loop.name or "": value for loop, value in zip(self.loops, values, strict=True)}
        return {name: sizes.substitute(index, known) for name, index in self.indices.items()}


def make_nest(
    loops: Iterable[tuple[str, Size]], offsets: Sequence[Size], pinned: Collection[str]
) -> Nest:
    """Merges loops that all `offsets` run through as one, and splits those that they divide.

    `pinned` indices are used for more than offsets, and so keep their values. The others may
    leave their ranges, so substitute them into `offsets`, and not into the indices of each axis.
    """
    merged: list[tuple[str, Size]] = []
    indices: dict[str, Size] = {}
    for name, extent in loops:
        indices[name] = 0
        if extent == 1:
            continue
        outer = merged[-1][0] if merged else None
        is_free = outer is not None and outer not in pinned and name not in pinned
        if is_free and all(_continues(offset, outer or "", name, extent) for offset in offsets):
            extent *= merged.pop()[1]
        merged.append((name, extent))
    symbols: list[Dim] = []
    extents: list[Size] = []
    for name, extent in merged:
        divisors = [d for offset in offsets for d in _divisors(offset, name) if extent % d == 0]
        parts = [extent // divisors[0], divisors[0]] if divisors else [extent]
        symbols += [sizes.symbol(f"{name}_{k}", part) for k, part in enumerate(parts)]
        extents += parts
        indices[name] = sizes.flat_index(symbols[-len(parts) :], parts)
    return Nest(symbols, extents, indices)


def _continues(offset: Size, outer: str, inner: str, extent: Size) -> bool:
    far, near = sizes.split(offset, outer), sizes.split(offset, inner)
    return far is not None and near is not None and far[0] == near[0] * extent


def _divisors(offset: Size, name: str) -> Iterator[Size]:
    """What an index is divided by in an offset, innermost division first."""
    for atom in offset.atoms() if isinstance(offset, Dim) else ():
        if atom.kind in ("//", "%") and name in atom.symbols:
            numerator, divisor = atom.arguments
            yield from _divisors(numerator, name)
            parts = sizes.split(numerator, name)
            if parts and parts[0] == 1 and not any(s[0] == "$" for s in sizes.symbols(divisor)):
                yield divisor


def pinned_indices(block: lect.Block) -> set[str]:
    """The indices that a stage uses as values, or as the extents of reductions."""
    inside = [inner for op in block for inner in op.walk()]
    values = [op.attribute("size") for op in inside if op.definition is ops.index]
    return {*sizes.symbols(*values), *extent_indices(block)}


def extent_indices(block: lect.Block) -> frozenset[str]:
    inside = [inner for op in block for inner in op.walk() if inner.definition is ops.reduce]
    return sizes.symbols(*[op.attribute("extent") for op in inside])


def nested_reductions(op: lect.Operation) -> list[lect.Operation]:
    """A reduction and those directly inside it that combine in the same way."""
    chain = [op]
    while True:
        block = chain[-1].regions[0].block
        inner = block.first
        if len(block) != 2 or inner is None or inner.definition is not ops.reduce:
            return chain
        outer_names = {link.attribute("symbol") for link in chain}
        is_square = outer_names.isdisjoint(sizes.symbols(inner.attribute("extent")))
        if inner.attribute("function") != op.attribute("function") or not is_square:
            return chain
        chain.append(inner)
