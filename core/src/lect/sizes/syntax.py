"""Reads a size back from the text that `str` gives for it."""

from __future__ import annotations

import functools
import re

from lect.errors import LectError
from lect.sizes.algebra import divide, maximum, minimum
from lect.sizes.polynomial import PLAIN_NAME, Dim, Index, Size, from_terms, symbol, terms_of

_TOKEN = re.compile(rf"[0-9]{{1,40}}|{PLAIN_NAME.pattern}|'(?:[^']|'')*'|//|\S")
_MAX_DEPTH = 100  # Of atoms within atoms. The algebra recurses over them.
_MAX_NESTING = 2 * _MAX_DEPTH  # Each may be written with two pairs of parentheses.
_MAX_EXPANSION = 256  # A short product of sums can expand without bound.


@functools.lru_cache(maxsize=1024)  # A program spells the same few sizes in most of its types.
def parse(text: str) -> Size:
    """Parses an expression such as `2*batch + min(n, 512) // 4`. Odd names go in single quotes."""
    reader = _Reader(text)
    try:
        size = reader.sum(0)
    except RecursionError:
        raise reader.error("it is nested too deeply") from None
    reader.expect("")
    return size


def _length(size: Size) -> int:
    return len(size.terms) if isinstance(size, Dim) else 1


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = ["", *reversed(_TOKEN.findall(text))]
        self.max_atoms = max(_MAX_EXPANSION, len(self.tokens))

    def error(self, reason: str) -> LectError:
        return LectError(f"cannot read the size {self.text[:80]!r}: {reason}")

    def expect(self, token: str) -> None:
        if self.tokens.pop() != token:
            raise self.error(f"expected {token!r}" if token else "expected it to end")

    def sum(self, depth: int) -> Size:
        size = self.product(depth)
        if self.tokens[-1] not in ("+", "-"):
            return size
        terms = dict(terms_of(size))
        while self.tokens[-1] in ("+", "-"):
            sign = 1 if self.tokens.pop() == "+" else -1
            for monomial, coefficient in terms_of(self.product(depth)):
                terms[monomial] = terms.get(monomial, 0) + sign * coefficient
            if len(terms) > self.max_atoms:
                raise self.error("it is too long")
        return self.limited(from_terms(terms))

    def product(self, depth: int) -> Size:
        size = self.factor(depth)
        while self.tokens[-1] in ("*", "//", "%"):
            operator, right = self.tokens.pop(), self.factor(depth)
            if operator == "*" and _length(size) * _length(right) > self.max_atoms:
                raise self.error("it is too long")
            size = size * right if operator == "*" else divide(size, right)[operator == "%"]
            size = self.limited(size)
        return size

    def limited(self, size: Size) -> Size:
        if any(abs(coefficient) >> 64 for _, coefficient in terms_of(size)):
            raise self.error("a number in it is too large")
        if isinstance(size, Dim):
            atoms = size.atoms()
            if len(atoms) > self.max_atoms or max(atom.depth for atom in atoms) > _MAX_DEPTH:
                raise self.error("it is too long")
        return size

    def factor(self, depth: int) -> Size:
        if depth > _MAX_NESTING:
            raise self.error(f"it is nested more than {_MAX_NESTING} deep")
        token = self.tokens.pop()
        if token == "-":
            return -self.factor(depth + 1)
        if token == "(":
            size = self.sum(depth + 1)
            self.expect(")")
            return size
        if token in ("min", "max") and self.tokens[-1] == "(":
            self.tokens.pop()
            left = self.sum(depth + 1)
            self.expect(",")
            right = self.sum(depth + 1)
            self.expect(")")
            return self.limited((minimum if token == "min" else maximum)(left, right))
        if token.isascii() and token.isdigit():
            return int(token)
        if PLAIN_NAME.fullmatch(token):
            return symbol(Index.parse(token) or token)
        if len(token) > 1 and token[0] == "'":
            return symbol(token[1:-1].replace("''", "'"))
        raise self.error("expected a number or a name")
