"""Proofs about sizes, by replacing one atom at a time with its worst case."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache

from lect.sizes.polynomial import Atom, Dim, Monomial, Size, from_terms, prover

# Each minimum or maximum doubles the cases to try, so give up on expressions that are full of them.
_MAX_CHOICES = 10
_SAMPLES = 4


@prover.provide
def nonnegative(size: Size, given: Iterable[Size] = ()) -> bool:
    """Whether `size >= 0` is certain, where each of `given` is known to be `>= 0`.

    False means only that no proof was found.
    """
    if isinstance(size, int):
        return size >= 0
    return _proves(size, _MAX_CHOICES) or any(_holds(size - fact, _MAX_CHOICES) for fact in given)


def _holds(size: Size, choices: int) -> bool:
    return size >= 0 if isinstance(size, int) else _proves(size, choices)


@lru_cache(maxsize=1 << 13)
def _proves(size: Dim, choices: int) -> bool:
    atoms = size.atoms()
    if all(c > 0 for _, c in size.terms) and all(map(_never_negative, atoms)):
        return True
    # The deepest atom goes first: its bounds bring in shallower ones, which may then cancel.
    atom = max(atoms, key=lambda atom: atom.depth)
    if atom.depth == 0 or (atom.depth > 1 and _has_counterexample(size)):
        return False
    factor, rest = _isolate(size, atom)
    if _holds(factor, choices):
        rising = True
    elif _holds(-factor, choices):
        rising = False
    else:
        return False
    if atom.kind in ("min", "max"):
        cases = (_holds(factor * side + rest, choices - 1) for side in atom.arguments)
        return choices > 0 and (all if rising == (atom.kind == "min") else any)(cases)
    # Among integers, size >= 0 is the same as size * scale + scale - 1 >= 0.
    return any(
        _holds(factor * bound + rest * scale + scale - 1, choices)
        for bound, scale in (_lower_bounds if rising else _upper_bounds)(atom)
    )


def _has_counterexample(size: Dim) -> bool:
    """Most claims are false, and a few numbers show it sooner than a search for a proof ends."""
    return any((_sample(size, seed) or 0) < 0 for seed in range(_SAMPLES))


def _sample(size: Size, seed: int) -> int | None:
    """The size at one choice of its symbols. None if that leaves an index no value."""
    if isinstance(size, int):
        return size
    total = 0
    for monomial, term in size.terms:
        for atom in monomial:
            value = _sample_atom(atom, seed)
            if value is None:
                return None
            term *= value
        total += term
    return total


@lru_cache(maxsize=1 << 13)
def _sample_atom(atom: Atom, seed: int) -> int | None:
    values = [v for size in atom.arguments if (v := _sample(size, seed)) is not None]
    if len(values) < len(atom.arguments):
        return None
    if atom.kind == "symbol":
        draw = zlib.adler32(atom.text.encode(errors="replace")) * (2 * seed + 1) % 1009
        if not values:
            return 1 + draw % 16
        # An index is tried at both of its ends, and then in between.
        return (0, -1, draw)[min(seed, 2)] % values[0] if values[0] > 0 else None
    left, right = values
    if atom.kind in ("min", "max"):
        return min(values) if atom.kind == "min" else max(values)
    return divmod(left, right)[atom.kind == "%"] if right else 0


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
        yield atom.arguments[0] - 1, 1
        return
    numerator, denominator = atom.arguments
    if _divides_by_positive(atom):
        yield (numerator, denominator) if atom.kind == "//" else (denominator - 1, 1)
    if nonnegative(numerator) and nonnegative(denominator):
        yield numerator, 1


def _divides_by_positive(atom: Atom) -> bool:
    """Division by zero gives zero, which would break the usual bounds of `//` and `%`."""
    numerator, denominator = atom.arguments
    if nonnegative(denominator - 1):
        return True
    if isinstance(denominator, int) or not nonnegative(denominator):
        return False
    # An index exists only if its bound, and so each factor of that, is not zero.
    bounds = list(_index_bounds(numerator))
    nonzero = {a for bound in bounds if len(bound.terms) == 1 for a in bound.atoms()}
    return denominator in bounds or (
        len(denominator.terms) == 1 and nonzero.issuperset(denominator.atoms())
    )


def _index_bounds(size: Size) -> Iterator[Dim]:
    for atom in size.atoms() if isinstance(size, Dim) else ():
        for argument in atom.arguments:
            if atom.kind != "symbol":
                yield from _index_bounds(argument)
            elif isinstance(argument, Dim):
                yield argument
