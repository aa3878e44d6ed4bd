"""Polynomials modulo a prime, as in lattice cryptography: a dialect for lect."""

import lect
from lect_poly import lowering  # noqa: F401
from lect_poly.ops import add, coefficients, from_coefficients, mul, mul_pointwise, ntt
from lect_poly.types import Evaluations, Poly, Polynomial, Root

__all__ = [
    "Evaluations",
    "Poly",
    "Polynomial",
    "Root",
    "add",
    "coefficients",
    "from_coefficients",
    "mul",
    "mul_pointwise",
    "ntt",
]

LECT_API = 1
LECT_CACHEABLE = True
LECT_REQUIRES = ["nn_ops"]


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    return [Poly]
