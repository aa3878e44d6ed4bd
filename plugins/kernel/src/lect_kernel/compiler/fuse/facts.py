"""What the guards so far say about sizes, indexed so that a proof tries only a few of them."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache
from itertools import islice

from lect import Dim, Size, sizes

_MAX_PER_ATOM = 16


class Facts:
    """Sizes that are known not to be negative."""

    def __init__(self) -> None:
        self._least: dict[Size, int] = {}
        """For each size without a constant term, the number that it is known to reach."""
        self._mentioning: defaultdict[Dim, dict[Size, None]] = defaultdict(dict)

    def add(self, fact: Size) -> None:
        if isinstance(fact, int):
            return
        constant = sum(coefficient for atoms, coefficient in fact.terms if not atoms)
        size = fact - constant
        self._least[size] = max(-constant, self._least.get(size, -constant))
        for atom in _atoms_within(fact):
            self._mentioning[atom].pop(size, None)
            self._mentioning[atom][size] = None

    def prove(self, claim: Size) -> bool:
        """Whether `claim >= 0`, by itself or given one of the latest facts about a part of it."""
        related = (
            size - self._least[size]
            for atom in _atoms_within(claim)
            for size in islice(reversed(self._mentioning.get(atom, {})), _MAX_PER_ATOM)
        )
        return sizes.nonnegative(claim) or sizes.nonnegative(claim, dict.fromkeys(related))


@lru_cache(maxsize=1 << 12)
def _atoms_within(size: Size) -> frozenset[Dim]:
    """At any depth, also in the bounds of loop indices."""
    atoms = set(size.atoms()) if isinstance(size, Dim) else set()
    inner = [_atoms_within(argument) for atom in atoms for argument in atom.arguments]
    return frozenset(atom.as_size() for atom in atoms).union(*inner)
