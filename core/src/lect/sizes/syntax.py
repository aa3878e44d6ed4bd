"""Reads a size back from the text that `str` gives for it."""

from __future__ import annotations

import re

from lect.errors import LectError
from lect.sizes.algebra import divide, maximum, minimum
from lect.sizes.polynomial import PLAIN_NAME, Dim, Size, symbol, terms_of

_TOKEN = re.compile(rf"[0-9]{{1,40}}|{PLAIN_NAME.pattern}|'(?:[^']|'')*'|//|\S")
_MAX_NESTING = 32
_MAX_TERMS = 256  # A short product of sums can expand without bound.


def parse(text: str) -> Size:
    """Parses an expression such as `2*batch + min(n, 512) // 4`. Odd names go in single quotes."""
    reader = _Reader(text)
    size = reader.sum(0)
    reader.expect("")
    return size


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = ["", *reversed(_TOKEN.findall(text))]

    def error(self, reason: str) -> LectError:
        return LectError(f"cannot read the size {self.text[:80]!r}: {reason}")

    def expect(self, token: str) -> None:
        if self.tokens.pop() != token:
            raise self.error(f"expected {token!r}" if token else "expected it to end")

    def sum(self, depth: int) -> Size:
        size = self.product(depth)
        while self.tokens[-1] in ("+", "-"):
            sign = 1 if self.tokens.pop() == "+" else -1
            size = self.limited(size + sign * self.product(depth))
        return size

    def product(self, depth: int) -> Size:
        size = self.factor(depth)
        while self.tokens[-1] in ("*", "//", "%"):
            operator, right = self.tokens.pop(), self.factor(depth)
            size = size * right if operator == "*" else divide(size, right)[operator == "%"]
            size = self.limited(size)
        return size

    def limited(self, size: Size) -> Size:
        if any(abs(coefficient) >> 64 for _, coefficient in terms_of(size)):
            raise self.error("a number in it is too large")
        if isinstance(size, Dim):
            atoms = size.atoms()
            if len(atoms) > _MAX_TERMS or max(atom.depth for atom in atoms) > _MAX_NESTING:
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
            return (minimum if token == "min" else maximum)(left, right)
        if token.isascii() and token.isdigit():
            return int(token)
        if PLAIN_NAME.fullmatch(token):
            return symbol(token)
        if len(token) > 1 and token[0] == "'":
            return symbol(token[1:-1].replace("''", "'"))
        raise self.error("expected a number or a name")
