"""Division, extrema and substitution on sizes, each simplified as far as can be proved."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache, reduce
from typing import Any, TypeVar

from lect.errors import LectError
from lect.sizes.bounds import nonnegative
from lect.sizes.polynomial import (
    Atom,
    Dim,
    Index,
    Monomial,
    Size,
    add_product,
    divider,
    from_terms,
    terms_of,
)

T = TypeVar("T")


@divider.provide
@lru_cache(maxsize=1 << 12)
def divide(numerator: Size, denominator: Size) -> tuple[Size, Size]:
    """The floored quotient and the remainder. Both are 0 where the denominator is."""
    if denominator == 0:
        return 0, 0
    if isinstance(denominator, int):
        if isinstance(numerator, int):
            return divmod(numerator, denominator)
        if denominator < 0:
            quotient, remainder = divide(-numerator, -denominator)
            return quotient, -remainder
    whole, rest = _divide_exactly(numerator, denominator)
    if rest == 0 or _within(rest, denominator):
        return whole, rest
    if isinstance(denominator, int):
        # With rest = unit * high + low and low < unit, the low part cannot reach the quotient.
        units = {math.gcd(c, denominator) for monomial, c in terms_of(rest) if monomial}
        for unit in sorted(units - {1}, reverse=True):
            high, low = _divide_exactly(rest, unit)
            if _within(low, unit):
                quotient, remainder = divide(high, denominator // unit)
                return whole + quotient, remainder * unit + low
    quotient = Atom("//", (rest, denominator)).as_size()
    remainder = Atom("%", (rest, denominator)).as_size()
    inner = rest.atom if isinstance(rest, Dim) else None
    if inner and inner.kind in ("//", "%") and nonnegative(denominator):
        dividend, divisor = inner.arguments
        if inner.kind == "//":
            quotient = divide(dividend, divisor * denominator)[0]
        elif isinstance(divisor, int) and _divide_exactly(divisor, denominator)[1] == 0:
            remainder = divide(dividend, denominator)[1]
    return whole + quotient, remainder


def _within(size: Size, bound: Size) -> bool:
    return nonnegative(size) and nonnegative(bound - 1 - size)


def _divide_exactly(numerator: Size, denominator: Size) -> tuple[Size, Size]:
    """`whole` and `rest` of `numerator = whole * denominator + rest`, by algebra alone."""
    (leading, scale), *lower = terms_of(denominator)
    terms: dict[Monomial, int] = {}
    for monomial, coefficient in terms_of(numerator):
        if coefficient % scale and monomial:
            continue
        if all(monomial.count(atom) >= leading.count(atom) for atom in leading):
            left = list(monomial)
            for atom in leading:
                left.remove(atom)
            terms[tuple(left)] = coefficient // scale
    whole = from_terms(terms)
    rest = numerator - whole * denominator
    return (0, numerator) if lower and _weight(rest) >= _weight(numerator) else (whole, rest)


@lru_cache(maxsize=1 << 13)
def _weight(size: Size) -> int:
    """Roughly, what the size costs to compute."""
    atoms = size.atoms() if isinstance(size, Dim) else []
    return sum(1 if a.kind == "symbol" else 4 + sum(map(_weight, a.arguments)) for a in atoms)


def minimum(a: Size, b: Size) -> Size:
    if nonnegative(b - a):
        return a
    return b if nonnegative(a - b) else Atom("min", tuple(sorted((a, b), key=str))).as_size()


def maximum(a: Size, b: Size) -> Size:
    if nonnegative(a - b):
        return a
    return b if nonnegative(b - a) else Atom("max", tuple(sorted((a, b), key=str))).as_size()


def product(sizes: Iterable[Size]) -> Size:
    return reduce(operator.mul, sizes, 1)


def symbols(*sizes: Size) -> frozenset[str]:
    """The names of the symbols in the sizes."""
    return frozenset().union(*[size.symbols for size in sizes if isinstance(size, Dim)])


def indices(*sizes: Size) -> frozenset[Index]:
    """The loop indices in the sizes."""
    return frozenset().union(*[size.indices for size in sizes if isinstance(size, Dim)])


def interpret(
    size: Size, symbol: Callable[[Dim], T], operations: Mapping[str, Callable[[Any, Any], Any]]
) -> T | int:
    """Computes a size in another domain, given its `+ * // % min max`. Constants stay ints."""

    @cache
    def atom_value(atom: Atom) -> Any:
        if atom.kind == "symbol":
            return symbol(atom.as_size())
        return operations[atom.kind](*map(value, atom.arguments))

    def value(size: Size) -> Any:
        if isinstance(size, int):
            return size
        terms = []
        for monomial, coefficient in size.terms:
            factors = [atom_value(atom) for atom in monomial]
            if coefficient != 1 or not factors:
                factors.append(coefficient)
            terms.append(reduce(operations["*"], factors))
        return reduce(operations["+"], terms)

    return value(size)  # type: ignore[no-any-return]


def _replace(size: Dim, replacements: Mapping[Atom, Size]) -> Size:
    """The polynomial with other sizes for some of its own atoms."""
    terms: dict[Monomial, int] = {}
    for monomial, coefficient in size.terms:
        kept = tuple([atom for atom in monomial if atom not in replacements])
        if len(kept) == len(monomial):
            terms[kept] = terms.get(kept, 0) + coefficient
        else:
            others = product([replacements[atom] for atom in monomial if atom in replacements])
            add_product(terms, ((kept, coefficient),), terms_of(others))
    return from_terms(terms)


_ON_SIZES: dict[str, Callable[[Size, Size], Size]] = {
    "//": lambda a, b: divide(a, b)[0],
    "%": lambda a, b: divide(a, b)[1],
    "min": minimum,
    "max": maximum,
}


def substitute(size: Size, values: Mapping[Any, Size]) -> Size:
    """Replaces the symbols and the loop indices that are keys of `values`, all at once."""
    if isinstance(size, int):
        return size
    used = {name for name in size.variables if name in values}
    return _substitute(size, values, used, {}) if used else size


def _substitute(
    size: Size, values: Mapping[Any, Size], used: set[Any], done: dict[Atom, Size]
) -> Size:
    if isinstance(size, int) or used.isdisjoint(size.variables):
        return size
    for atom in size.atoms():
        if atom in done or used.isdisjoint(atom.variables):
            continue
        if atom.kind == "symbol":
            value = values[atom.name]
            done[atom] = value if isinstance(value, Dim) else operator.index(value)
        else:
            arguments = [_substitute(a, values, used, done) for a in atom.arguments]
            done[atom] = _ON_SIZES[atom.kind](*arguments)
    return _replace(size, done)


def evaluate(size: Size, values: Mapping[Any, int]) -> int:
    """The value of a size whose symbols are all in `values`."""
    result = substitute(size, values)
    if isinstance(result, Dim):
        missing = ", ".join(sorted(map(str, result.variables)))
        raise LectError(f"nothing gives a value to the size {missing}")
    return result


def split(size: Size, name: str | Index) -> tuple[Size, Size] | None:
    """`stride` and `rest` of `size = stride * name + rest`, if neither depends on that symbol."""
    stride: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, coefficient in terms_of(size):
        using = [atom for atom in monomial if name in atom.variables]
        if not using:
            rest[monomial] = coefficient
        elif len(using) == 1 and using[0].kind == "symbol":
            stride[tuple(atom for atom in monomial if atom is not using[0])] = coefficient
        else:
            return None
    return from_terms(stride), from_terms(rest)


def flat_index(indices: Sequence[Size], shape: Sequence[Size]) -> Size:
    """The row-major position of an element, with `n // d * d + n % d` put together again."""
    flat: Size = 0
    for index, extent in zip(indices, shape, strict=True):
        flat = flat * extent + index
    return _recombine(flat) if isinstance(flat, Dim) else flat


@lru_cache(maxsize=1 << 12)
def _recombine(size: Dim) -> Size:
    def expanded(chosen: Sequence[Atom]) -> Size:
        pairs = {atom: atom.arguments for atom in chosen}
        return _replace(size, {atom: n - divide(n, d)[0] * d for atom, (n, d) in pairs.items()})

    remainders = [atom for atom in dict.fromkeys(size.atoms()) if atom.kind == "%"]
    if not remainders:
        return size
    best = min([size, expanded(remainders), *(expanded([a]) for a in remainders)], key=_weight)
    return best if best is size or isinstance(best, int) else _recombine(best)
