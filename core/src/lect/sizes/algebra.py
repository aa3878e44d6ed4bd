"""Division, extrema and substitution on sizes, each simplified as far as can be proved."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any, TypeVar

from lect.errors import LectError
from lect.sizes.bounds import nonnegative
from lect.sizes.polynomial import Atom, Dim, Index, Monomial, Size, divider, from_terms, terms_of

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

    def atom_value(atom: Atom) -> Any:
        if atom.kind == "symbol":
            return symbol(atom.as_size())
        return operations[atom.kind](*[interpret(a, symbol, operations) for a in atom.arguments])

    return _combine(size, atom_value, operations)  # type: ignore[no-any-return]


def _combine(
    size: Size, atom_value: Callable[[Atom], Any], operations: Mapping[str, Callable[..., Any]]
) -> Any:
    if isinstance(size, int):
        return size
    terms = []
    for monomial, coefficient in size.terms:
        factors = [atom_value(atom) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(coefficient)
        terms.append(reduce(operations["*"], factors))
    return reduce(operations["+"], terms)


_ON_SIZES: dict[str, Callable[[Size, Size], Size]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": lambda a, b: divide(a, b)[0],
    "%": lambda a, b: divide(a, b)[1],
    "min": minimum,
    "max": maximum,
}


def substitute(size: Size, values: Mapping[Any, Size]) -> Size:
    """Replaces the symbols and the loop indices that are keys of `values`, all at once."""
    if isinstance(size, int) or not any(name in values for name in size.variables):
        return size

    def atom_value(atom: Atom) -> Size:
        if atom.kind == "symbol":
            return values[atom.name] if atom.name in values else atom.as_size()
        return _ON_SIZES[atom.kind](*[substitute(a, values) for a in atom.arguments])

    return _combine(size, atom_value, _ON_SIZES)  # type: ignore[no-any-return]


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
        def atom_value(atom: Atom) -> Size:
            if atom not in chosen:
                return atom.as_size()
            numerator, denominator = atom.arguments
            return numerator - divide(numerator, denominator)[0] * denominator

        return _combine(size, atom_value, _ON_SIZES)  # type: ignore[no-any-return]

    remainders = [atom for atom in size.atoms() if atom.kind == "%"]
    if not remainders:
        return size
    best = min([size, expanded(remainders), *(expanded([a]) for a in remainders)], key=_weight)
    return best if best is size or isinstance(best, int) else _recombine(best)
