"""Where index arithmetic in 64 bits could differ from that of unbounded integers.

Sums and products survive a wrap-around if their final value fits. Divisions and comparisons do not.
"""

from __future__ import annotations

from lect import Dim, Size, sizes


def peaks(index: Size, is_compared: bool) -> list[Size]:
    """Bounds on the magnitude of each part of `index` that must not wrap, over all its loops."""
    found = [_magnitude(index)] if is_compared else []
    for atom in index.atoms() if isinstance(index, Dim) else ():
        for argument in atom.arguments if atom.kind != "symbol" else ():
            found += peaks(argument, is_compared=True)
    return found


def _magnitude(size: Size) -> Size:
    if isinstance(size, int) or not size.indices:
        return sizes.maximum(size, -size)
    if (atom := size.atom) is None:
        return sum(
            abs(coefficient) * sizes.product([_magnitude(factor.as_size()) for factor in factors])
            for factors, coefficient in size.terms
        )
    first, *others = map(_magnitude, atom.arguments)
    if atom.kind == "symbol":  # Its argument is its bound.
        return first
    if atom.kind == "//":
        return first // others[0] + 1 if isinstance(atom.arguments[1], int) else first
    return others[0] if atom.kind == "%" else first + others[0]
