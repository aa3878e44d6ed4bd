"""The values of sizes at a fixed set of points, which refute most false claims at little cost."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import mul
from typing import NamedTuple

from lect.sizes.polynomial import Atom, Dim, Monomial, Size

# At each point, the symbols are below 2 to one of these powers. The large ones outlast a network's
# strides and a kernel's tiles; the small ones find what fails only for short or empty axes.
_SCALES = (
    *[(16,), (16,), (16,), (12,), (12,), (9,), (9,), (7,), (7,), (5,), (5,), (3,), (2,), (1,)],
    *[(1, 16), (1, 16), (2, 12), (2, 12), (2, 7), (1, 5, 20), (1, 5, 20), (1, 5, 20), (40,), (0,)],
)
_POINTS = len(_SCALES)
_EVERYWHERE = (1 << _POINTS) - 1

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}


class _Samples(NamedTuple):
    """Bit k of `valid` is clear if point k leaves an index no value."""

    values: Sequence[int]
    valid: int


def has_counterexample(size: Dim) -> bool:
    """Whether the size is negative at one of the points."""
    values, valid = _of_size(size)
    return min(values) < 0 and any(v < 0 and valid >> k & 1 for k, v in enumerate(values))


def _of_size(size: Size) -> _Samples:
    if isinstance(size, int):
        return _Samples([size] * _POINTS, _EVERYWHERE)
    monomials, coefficients = zip(*size.terms, strict=True)
    rows, masks = zip(*map(_of_monomial, monomials), strict=True)
    valid = _EVERYWHERE
    for mask in masks:
        valid &= mask
    return _Samples([sum(map(mul, coefficients, c)) for c in zip(*rows, strict=True)], valid)


@lru_cache(maxsize=1 << 13)
def _of_monomial(monomial: Monomial) -> _Samples:
    if len(monomial) < 2:
        return _of_atom(monomial[0]) if monomial else _of_size(1)
    return _pointwise(mul, _of_monomial(monomial[:1]), _of_monomial(monomial[1:]))


def _pointwise(function: Callable[[int, int], int], a: _Samples, b: _Samples) -> _Samples:
    return _Samples(list(map(function, a.values, b.values)), a.valid & b.valid)


def _of_atom(atom: Atom) -> _Samples:
    if atom.kind != "symbol":
        return _pointwise(_OPERATIONS[atom.kind], *map(_of_size, atom.arguments))
    draws = _draws(atom.text)
    if not atom.arguments:
        pairs = zip(draws, _SCALES, strict=True)
        return _Samples([(d >> 8) % (1 << s[d % len(s)]) for d, s in pairs], _EVERYWHERE)
    bounds, valid = _of_size(atom.arguments[0])
    values = []
    for k, (draw, bound) in enumerate(zip(draws, bounds, strict=True)):
        if bound <= 0:
            valid &= ~(1 << k)
        # Claims mostly fail at the ends of loops: all at their last, all at their first, or mixed.
        choice = k % 3 if k % 3 < 2 and k < 15 else draw % 3
        values.append((-1, 0, draw >> 8)[choice] % max(bound, 1))
    return _Samples(values, valid)


@lru_cache(maxsize=1 << 10)
def _draws(name: str) -> list[int]:
    """A pseudo-random number for each point, the same in every process."""
    data = hashlib.shake_128(name.encode(errors="replace")).digest(6 * _POINTS)
    return [int.from_bytes(data[at : at + 6], "little") for at in range(0, len(data), 6)]
