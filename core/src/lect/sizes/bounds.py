"""Proofs about sizes, by replacing one atom at a time with its worst case.

The search for a proof is cut short in two ways. A claim with a counterexample is dropped at once,
which loses no proof. And a search that has spent its budget fails, so that the claim is checked
when the program runs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import attrgetter

from lect.sizes.polynomial import (
    Atom,
    Dim,
    Monomial,
    Size,
    add_product,
    divider,
    from_terms,
    prover,
    terms_of,
)
from lect.sizes.samples import has_counterexample

# Each minimum or maximum doubles the cases to try, so give up on expressions that are full of them.
_MAX_CHOICES = 10
_BUDGET = 20_000
"""The terms, over all the claims that it looks into, that the search for one proof may handle."""
_MAX_REMEMBERED = 1 << 15

_depth = attrgetter("depth")


@prover.provide
def nonnegative(size: Size, given: Iterable[Size] = ()) -> bool:
    """Whether `size >= 0` is certain, where each of `given` is known to be `>= 0`.

    False means only that no proof was found.
    """
    if isinstance(size, int):
        return size >= 0
    return _proves(size) or any(nonnegative(size - fact) for fact in given)


@lru_cache(maxsize=1 << 14)
def _proves(size: Dim) -> bool:
    try:
        return _Search().holds(size, _MAX_CHOICES)
    except _OverBudgetError:
        return False


class _OverBudgetError(Exception):
    pass


_remembered: dict[tuple[Dim, int], tuple[bool, int]] = {}
"""For each claim and number of choices, whether a search proved it, and at what cost."""


class _Search:
    """A remembered claim is charged its first cost, so no answer depends on what came before."""

    def __init__(self) -> None:
        self._spent = 0

    def holds(self, size: Size, choices: int) -> bool:
        if isinstance(size, int):
            return size >= 0
        if known := _remembered.get((size, choices)):
            self._spend(known[1])
            return known[0]
        before = self._spent
        is_proved = self._decide(size, choices)
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        _remembered[size, choices] = is_proved, self._spent - before
        return is_proved

    def _spend(self, cost: int) -> None:
        self._spent += cost
        if self._spent > _BUDGET:
            raise _OverBudgetError

    def _decide(self, size: Dim, choices: int) -> bool:
        atoms = size.atoms()
        if all(c > 0 for _, c in size.terms) and all(map(_never_negative, atoms)):
            return True
        self._spend(len(size.terms))
        # The deepest atom goes first: its bounds bring in shallower ones, which may then cancel.
        atom = max(atoms, key=_depth)
        if atom.depth == 0 or (atom.depth > 1 and has_counterexample(size)):
            return False
        factor, rest = _isolate(size, atom)
        if self.holds(factor, choices):
            rising = True
        elif self.holds(-factor, choices):
            rising = False
        else:
            return False
        if atom.kind in ("min", "max"):
            sides = (_replaced(factor, rest, side, 1) for side in atom.arguments)
            cases = (self.holds(side, choices - 1) for side in sides)
            return choices > 0 and (all if rising == (atom.kind == "min") else any)(cases)
        for bound, scale in (_lower_bounds if rising else _upper_bounds)(atom):
            if self.holds(_replaced(factor, rest, bound, scale), choices):
                return True
        return False


def _replaced(factor: Size, rest: Size, bound: Size, scale: Size) -> Size:
    """What is `>= 0` just if the integer above `factor * bound / scale + rest` is."""
    terms: dict[Monomial, int] = {(): -1}
    for left, right in ((factor, bound), (rest, scale), (scale, 1)):
        add_product(terms, terms_of(left), terms_of(right))
    return from_terms(terms)


def _isolate(size: Dim, atom: Atom) -> tuple[Size, Size]:
    """`factor` and `rest` of `size = factor * atom + rest`."""
    factor: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, coefficient in size.terms:
        if atom in monomial:
            at = monomial.index(atom)
            factor[monomial[:at] + monomial[at + 1 :]] = coefficient
        else:
            rest[monomial] = coefficient
    return from_terms(factor), from_terms(rest)


@lru_cache(maxsize=1 << 13)
def _never_negative(atom: Atom) -> bool:
    if atom.kind == "symbol":
        return True
    if atom.kind == "%":
        return nonnegative(atom.arguments[1])
    return (any if atom.kind == "max" else all)(map(nonnegative, atom.arguments))


def _lower_bounds(atom: Atom) -> Iterator[tuple[Size, Size]]:
    """Fractions, as numerator and positive denominator, that the atom is never below."""
    if _never_negative(atom):
        yield 0, 1
    if atom.kind == "//" and _divides_by_positive(atom):
        numerator, denominator = atom.arguments
        yield numerator - denominator + 1, denominator


def _upper_bounds(atom: Atom) -> Iterator[tuple[Size, Size]]:
    if atom.kind == "symbol":
        (bound,) = atom.arguments
        clamp = bound.atom if isinstance(bound, Dim) else None
        if clamp and clamp.kind == "max" and 0 in clamp.arguments:
            yield sum(clamp.arguments) - 1, 1  # An index exists only if its bound is not 0.
        yield bound - 1, 1
        return
    numerator, denominator = atom.arguments
    if _divides_by_positive(atom):
        yield (numerator, denominator) if atom.kind == "//" else (denominator - 1, 1)
    if nonnegative(numerator) and nonnegative(denominator):
        yield numerator, 1


@lru_cache(maxsize=1 << 13)
def _divides_by_positive(atom: Atom) -> bool:
    """Division by zero gives zero, which would break the usual bounds of `//` and `%`."""
    numerator, denominator = atom.arguments
    if nonnegative(denominator - 1):
        return True
    if isinstance(denominator, int) or not nonnegative(denominator):
        return False
    # An index exists only if its bound, and so each factor of that, is not zero.
    bounds = _index_bounds(numerator)
    nonzero = {a for bound in bounds if len(bound.terms) == 1 for a in bound.atoms()}
    if len(denominator.terms) == 1 and nonzero.issuperset(denominator.atoms()):
        return True
    return any(divider(bound, denominator)[1] == 0 for bound in bounds)


@lru_cache(maxsize=1 << 13)
def _index_bounds(size: Size) -> frozenset[Dim]:
    found: set[Dim] = set()
    for atom in size.atoms() if isinstance(size, Dim) else ():
        for argument in atom.arguments:
            if atom.kind != "symbol":
                found |= _index_bounds(argument)
            elif isinstance(argument, Dim):
                found.add(argument)
    return frozenset(found)
