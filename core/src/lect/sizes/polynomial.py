"""The canonical form of a size: a polynomial with integer coefficients over atoms.

Atoms and polynomials are interned: equal ones are one object, so hashing and comparing them takes
constant time however deeply they nest, and what is derived from one is computed once.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from numbers import Integral, Real
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from lect.errors import LectError, LectTypeError
from lect.services import Service

T = TypeVar("T")
Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"
AtomKind: TypeAlias = Literal["symbol", "//", "%", "min", "max"]

PLAIN_NAME = re.compile(r"[A-Za-z_$?][A-Za-z0-9_$?]*")
_INDEX = re.compile(r"\$([a-z]*)(0|[1-9][0-9]{0,17})")


class Index(NamedTuple):
    """Names a loop index, which an op inside a kernel binds. The name of a size is a string.

    `kind` is a word of lower-case letters, or empty. In text, `Index("lane", 8)` is `$lane8`.
    """

    kind: str
    number: int

    @staticmethod
    @lru_cache(maxsize=1 << 10)
    def parse(text: str) -> Index | None:
        found = _INDEX.fullmatch(text)
        return Index(found[1], int(found[2])) if found else None

    def __repr__(self) -> str:
        return f"${self.kind}{self.number}"


Name: TypeAlias = str | Index

_interned: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
_intern_lock = threading.RLock()


def _intern(key: Hashable, made: T) -> T:
    with _intern_lock:  # Another thread may have made an equal one meanwhile.
        first: T = _interned.setdefault(key, made)
    return first


class Atom:
    """What a polynomial cannot express: a symbol, a quotient, a remainder, a minimum or a maximum.

    The only argument of a symbol, if it has one, is the bound that it stays below.
    """

    __slots__ = ("__weakref__", "arguments", "depth", "kind", "name", "text", "variables")

    def __new__(cls, kind: AtomKind, arguments: tuple[Size, ...], name: Name = "") -> Atom:
        key = kind, arguments, name
        atom: Atom | None = _interned.get(key)
        if atom is None:
            atom = super().__new__(cls)
            atom._fill(kind, arguments, name)
            atom = _intern(key, atom)
        return atom

    def _fill(self, kind: AtomKind, arguments: tuple[Size, ...], name: Name) -> None:
        self.kind = kind
        self.arguments = arguments
        self.name = name
        inner = [a for size in arguments if isinstance(size, Dim) for a in size.atoms()]
        self.depth: int = 1 + max((a.depth for a in inner), default=0) if arguments else 0
        self.variables: frozenset[Name]
        if kind == "symbol":
            self.variables = frozenset([name])
            self.text = _spelled(name)
        else:
            self.variables = frozenset().union(*(a.variables for a in inner))
            left, right = arguments
            if kind in ("min", "max"):
                self.text = f"{kind}({left}, {right})"
            else:
                self.text = f"({_grouped(left)} {kind} {_grouped(right)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Atom, (self.kind, self.arguments, self.name)

    def as_size(self) -> Dim:
        return Dim((((self,), 1),))


def _spelled(name: Name) -> str:
    if isinstance(name, Index) or (PLAIN_NAME.fullmatch(name) and not Index.parse(name)):
        return str(name)
    return "'" + name.replace("'", "''") + "'"


def _grouped(size: Size) -> str:
    if isinstance(size, int):
        return str(size)
    return size.atom.text if size.atom else f"({size})"


class Dim:
    """A size that is not known until a program runs. Make one with `lect.sizes.symbol`.

    `==` compares expressions. An ordering is answered where it holds for every value of the
    symbols, and is an error otherwise. Symbols are never negative.
    """

    __slots__ = ("__weakref__", "_text", "_variables", "terms")

    terms: Terms
    _text: str | None
    _variables: frozenset[Name] | None

    def __new__(cls, terms: Terms) -> Dim:
        size: Dim | None = _interned.get(terms)
        if size is None:
            size = super().__new__(cls)
            size.terms, size._text, size._variables = terms, None, None
            size = _intern(terms, size)
        return size

    @property
    def variables(self) -> frozenset[Name]:
        """The names of the sizes and the loop indices in this."""
        if self._variables is None:
            self._variables = frozenset().union(*[atom.variables for atom in self.atoms()])
        return self._variables

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the sizes in this."""
        return _by_kind(self.variables)[0]

    @property
    def indices(self) -> frozenset[Index]:
        """The loop indices in this."""
        return _by_kind(self.variables)[1]

    @property
    def atom(self) -> Atom | None:
        """The atom that this is, if it is nothing more."""
        monomial, coefficient = self.terms[0]
        return monomial[0] if len(self.terms) == len(monomial) == coefficient == 1 else None

    @property
    def name(self) -> str | None:
        """The name of the symbol that this is, if it is nothing more."""
        atom = self.atom
        return atom.name if atom and atom.kind == "symbol" and isinstance(atom.name, str) else None

    @property
    def index(self) -> Index | None:
        """The loop index that this is, if it is nothing more."""
        atom = self.atom
        return atom.name if atom and isinstance(atom.name, Index) else None

    def atoms(self) -> list[Atom]:
        return [atom for monomial, _ in self.terms for atom in monomial]

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self.terms,)

    def __repr__(self) -> str:
        if self._text is None:
            self._text = self._spell()
        return self._text

    def _spell(self) -> str:
        if self.atom and self.atom.kind in ("//", "%"):
            return self.atom.text[1:-1]
        text = ""
        for monomial, coefficient in self.terms:
            factors = [atom.text for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + "*".join(factors)
        return text

    def __add__(self, other: Size) -> Size:
        return _binary(_add, self, other)

    def __mul__(self, other: Size) -> Size:
        return _binary(_multiply, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return _binary(_subtract, self, other)

    def __rsub__(self, other: Size) -> Size:
        return _binary(lambda a, b: _subtract(b, a), self, other)

    def __floordiv__(self, other: Size) -> Size:
        return _binary(lambda a, b: divider(a, b)[0], self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _binary(lambda a, b: divider(b, a)[0], self, other)

    def __mod__(self, other: Size) -> Size:
        return _binary(lambda a, b: divider(a, b)[1], self, other)

    def __rmod__(self, other: Size) -> Size:
        return _binary(lambda a, b: divider(b, a)[1], self, other)

    def __ge__(self, other: Size) -> bool:
        return _binary(_at_least, self, other)

    def __gt__(self, other: Size) -> bool:
        return _binary(lambda a, b: _at_least(a, b + 1), self, other)

    def __le__(self, other: Size) -> bool:
        return _binary(lambda a, b: _at_least(b, a), self, other)

    def __lt__(self, other: Size) -> bool:
        return _binary(lambda a, b: _at_least(b, a + 1), self, other)

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    def __int__(self) -> int:
        raise LectError(f"the size {self} is not known until the program runs")

    def _not_a_number(self, other: object = 0) -> Any:
        if not isinstance(other, (Real, Dim)):
            return NotImplemented  # A tensor can take a size as its operand.
        raise LectTypeError(
            f"the size {self} is not known until the program runs, and has only + - * // %; "
            "lect.constant makes a tensor of it"
        )

    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _not_a_number

    if not TYPE_CHECKING:  # A type checker would let a size stand for an int.
        __float__ = __index__ = _not_a_number


Size: TypeAlias = int | Dim

# Dividing and ordering take proofs, and those build polynomials.
divider: Service[[Size, Size], tuple[Size, Size]] = Service()
prover: Service[[Size], bool] = Service()


@lru_cache(maxsize=1 << 12)
def _by_kind(variables: frozenset[Name]) -> tuple[frozenset[str], frozenset[Index]]:
    symbols = frozenset(name for name in variables if isinstance(name, str))
    return symbols, frozenset(name for name in variables if isinstance(name, Index))


def _binary(operation: Callable[[Size, Size], T], left: Dim, right: object) -> T:
    if isinstance(right, (int, Dim)):
        return operation(left, right)
    return operation(left, int(right)) if isinstance(right, Integral) else NotImplemented


def _at_least(left: Size, right: Size) -> bool:
    if prover(left - right):
        return True
    if prover(right - left - 1):
        return False
    raise LectError(f"whether {left} >= {right} is not known until the program runs")


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else (((), size),)


def from_terms(terms: Mapping[Monomial, int]) -> Size:
    kept = [(m, terms[m]) for m in sorted(terms, key=_rank) if terms[m]]
    if not kept:
        return 0
    return Dim(tuple(kept)) if kept[0][0] else kept[0][1]


@lru_cache(maxsize=1 << 14)
def _rank(monomial: Monomial) -> tuple[int | str, ...]:
    return -len(monomial), *map(_text, monomial)


def add_product(terms: dict[Monomial, int], left: Terms, right: Terms) -> None:
    """`terms += left * right`, without putting anything in canonical order."""
    for first, a in left:
        for second, b in right:
            both = first + second
            product = tuple(sorted(both, key=_text)) if first and second else both
            terms[product] = terms.get(product, 0) + a * b


@lru_cache(maxsize=1 << 13)
def _add(left: Size, right: Size, sign: int = 1) -> Size:
    if right == 0:
        return left
    terms = dict(terms_of(left))
    for monomial, coefficient in terms_of(right):
        terms[monomial] = terms.get(monomial, 0) + sign * coefficient
    return from_terms(terms)


def _subtract(left: Size, right: Size) -> Size:
    return _add(left, right, -1)


@lru_cache(maxsize=1 << 13)
def _multiply(left: Size, right: Size) -> Size:
    if right == 1:
        return left
    terms: dict[Monomial, int] = {}
    add_product(terms, terms_of(left), terms_of(right))
    return from_terms(terms)


_text = attrgetter("text")

_FRESH_NAME = re.compile(r"\?([0-9]{1,18})")
_fresh_lock = threading.Lock()
_fresh_count = 0


def symbol(name: str | Index, below: Size | None = None) -> Dim:
    """The size or the loop index called `name`. With `below`, it is known to stay under that."""
    global _fresh_count
    if isinstance(name, str) and name.startswith("?") and (taken := _FRESH_NAME.fullmatch(name)):
        with _fresh_lock:  # A loaded program's symbols must never be handed out as fresh ones.
            _fresh_count = max(_fresh_count, int(taken[1]))
    if isinstance(below, Integral):
        below = int(below)
    return Atom("symbol", () if below is None else (below,), name).as_size()


def fresh() -> Dim:
    """A new symbol, for a size that an op learns only from its data."""
    global _fresh_count
    with _fresh_lock:
        _fresh_count += 1
        return Atom("symbol", (), f"?{_fresh_count}").as_size()
