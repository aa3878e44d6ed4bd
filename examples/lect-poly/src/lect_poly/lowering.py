"""The whole lowering: either form of a polynomial is a vector of residues."""

from lect import Operation, Tensor, Type
from lect_poly import ops
from lect_poly.transform import transform
from lect_poly.types import Poly, RingElement, Root


@Poly.convert_type(RingElement)
def residues(ring: RingElement) -> Type:
    return ring.ir_context.foundation.tensor_type([ring.degree], "int64")


@Poly.convert(ops.ntt)
def ntt(x: Tensor, *, root: Root, op: Operation) -> Tensor:
    return transform(x, op.operands[0].type, root.value)


Poly.convert(ops.from_coefficients)(lambda x, *, modulus: x % modulus)
Poly.convert(ops.coefficients)(lambda p: p)
Poly.convert(ops.add)(lambda a, b, *, op: (a + b) % op.result.type.modulus)
Poly.convert(ops.mul_pointwise)(lambda a, b, *, op: a * b % op.result.type.modulus)
