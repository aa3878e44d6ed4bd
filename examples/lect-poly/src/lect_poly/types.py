"""The dialect, with its types and its attribute."""

import math
from typing import Self

import lect


class Poly(lect.Dialect):
    name = "poly"


class RingElement(lect.Type):
    """A member of the ring of polynomials modulo `x^degree + 1` and the prime `modulus`."""

    degree: int
    modulus: int

    def verify(self) -> None:
        if self.degree < 1 or self.degree & (self.degree - 1):
            raise lect.LectError(f"the degree must be a power of two, not {self.degree}")
        # A product of two residues then fits in an int64.
        q = self.modulus
        if not 2 <= q < 1 << 31 or any(q % d == 0 for d in range(2, math.isqrt(q) + 1)):
            raise lect.LectError(f"the modulus must be a prime below 2^31, not {q}")

    def spelling(self) -> str:
        return f"!poly.{self.mnemonic}<x^{self.degree} + 1 mod {self.modulus}>"

    @classmethod
    def parse(cls, parser: lect.Parser) -> Self:
        for token in "<", "x", "^":
            parser.expect(token)
        degree = parser.integer()
        for token in "+", "1", "mod":
            parser.expect(token)
        modulus = parser.integer()
        parser.expect(">")
        return cls.get(parser.ir_context, degree, modulus)


@Poly.type
class Polynomial(RingElement):
    """Held as its coefficients, the constant one first."""


@Poly.type
class Evaluations(RingElement):
    """Held as its values at the roots of `x^degree + 1`, where a product is elementwise."""


@Poly.attribute
class Root(lect.Attribute):
    """A root of `x^degree + 1`, whose odd powers are all the others."""

    value: int

    @classmethod
    def of(cls, ring: RingElement) -> Self:
        n, q = ring.degree, ring.modulus
        if (q - 1) % (2 * n):
            raise lect.LectError(f"a product needs a modulus that is 1 modulo {2 * n}, not {q}")
        candidates = (pow(base, (q - 1) // (2 * n), q) for base in range(2, q))
        return cls.get(ring.ir_context, next(r for r in candidates if pow(r, n, q) == q - 1))
