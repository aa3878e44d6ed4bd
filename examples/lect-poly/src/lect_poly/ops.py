"""The ops, their syntax, and a rewrite. Most give only their types: `lowering` has the rest."""

from typing import Any

import numpy as np

import lect
from lect import LectError, Tensor, Value
from lect_poly.types import Evaluations, Poly, Polynomial, RingElement, Root


class BinarySyntax(lect.OpSyntax):
    """`poly.add %a, %b : type`, as in MLIR's `arith`."""

    def print(self, printer: lect.Printer) -> bool:
        op = self.subject
        operands = printer.values(op.operands)
        printer.write(f"{op.name} {operands}{printer.attributes(op)} : {printer.types(op.results)}")
        return True

    @classmethod
    def parse(cls, parser: lect.Parser) -> lect.Operation:
        a = parser.operand()
        parser.expect(",")
        b = parser.operand()
        attributes = parser.dictionary() if parser.at("{") else {}
        parser.expect(":")
        return parser.create([a, b], [parser.type()], attributes)


def _common_type(a: Value[Any], b: Value[Any]) -> Any:
    if a.type is not b.type:
        raise LectError(f"needs operands of one type, not {a.type} and {b.type}")
    return a.type


@Poly.op(traits=[lect.Pure])
def from_coefficients(x: Tensor, *, modulus: int) -> Polynomial:
    """The polynomial with these int64 coefficients, the constant one first."""
    if x.ndim != 1 or x.dtype != np.int64:
        raise LectError(f"needs a vector of int64, not {x.type}")
    return Polynomial.get(x.ir_context, x.shape[0], modulus)


@Poly.op(traits=[lect.Pure])
def coefficients(p: Value[Polynomial]) -> lect.ShapedType:
    """The coefficients, each from 0 to the modulus less 1."""
    return p.type.ir_context.foundation.tensor_type([p.type.degree], np.int64)


@Poly.op(traits=[lect.Pure, lect.Commutative, BinarySyntax])
def add(a: Value[RingElement], b: Value[RingElement]) -> RingElement:
    """The sum, in either form."""
    return _common_type(a, b)


@Poly.op(traits=[lect.Pure, lect.Commutative, BinarySyntax])
def mul_pointwise(a: Value[Evaluations], b: Value[Evaluations]) -> Evaluations:
    """The product of two transforms."""
    return _common_type(a, b)


@Poly.op(traits=[lect.Pure])
def ntt(x: Value[RingElement], *, root: Root) -> RingElement:
    """The number-theoretic transform of a polynomial, or the inverse one of evaluations."""
    ring = x.type
    if pow(root.value, ring.degree, ring.modulus) != ring.modulus - 1:
        raise LectError(f"{root.value} is not a root of x^{ring.degree} + 1")
    other = Evaluations if isinstance(ring, Polynomial) else Polynomial
    return other.get(ring.ir_context, ring.degree, ring.modulus)


@Poly.op(traits=[lect.Pure, lect.Commutative, BinarySyntax])
def mul(a: Value[Polynomial], b: Value[Polynomial]) -> Polynomial:
    """The product. It has a body of the other ops, and so needs no conversion."""
    root = Root.of(_common_type(a, b))
    return ntt(mul_pointwise(ntt(a, root=root), ntt(b, root=root)), root=root)


@Poly.rewrite(lambda x, root: ntt(ntt(x, root=root), root=root), shared=True)
def cancel_transforms(x: Value[RingElement]) -> Value[RingElement]:
    """Keeps a chain of products transformed: `a * b * c` takes four transforms, not six."""
    return x
