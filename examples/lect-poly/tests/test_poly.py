import numpy as np
import pytest

import lect
import lect_poly as poly
from lect.testing import check_op, check_text


def ring(degree, modulus):
    return poly.Polynomial.get(lect.IrContext.instance(), degree, modulus)


def schoolbook(a, b, q):
    """In Python's integers, where x^n is -1."""
    a, b, n = a.tolist(), b.tolist(), len(a)
    terms = [[a[i] * b[k - i] * (1 if i <= k else -1) for i in range(n)] for k in range(n)]
    return np.int64([sum(row) % q for row in terms])


@pytest.mark.parametrize(("n", "q"), [(1, 3), (8, 17), (256, 2013265921)])
def test_a_product_is_exact_and_native(n, q, target):
    executable = lect.compile(lect.trace(poly.mul, ring(n, q), ring(n, q)), target)
    assert executable.host_ops == ()
    for a, b in np.random.default_rng(0).integers(q, size=(2, n)), np.full((2, n), q - 1):
        assert executable(a, b).tolist() == schoolbook(a, b, q).tolist()


def test_ops_take_and_give_coefficients():
    def square_and_add(x):
        p = poly.from_coefficients(x, modulus=97)
        return poly.coefficients(poly.add(poly.mul(p, p), p))

    x = np.int64([5, -3, 2**62, 96])
    check_op(square_and_add, x, reference=lambda x: (schoolbook(x, x, 97) + x % 97) % 97)
    check_op(poly.mul, ring(4, 17), ring(4, 17), reference=lambda a, b: schoolbook(a, b, 17))


def test_a_chain_of_products_stays_transformed():
    program = lect.trace(lambda a, b, c: poly.mul(poly.mul(a, b), c), *[ring(4, 17)] * 3)
    check_text(program)
    plain, optimized = program.clone(), program.clone()
    lect.apply_passes(plain, "convert")
    lect.apply_passes(optimized, "convert", target="cpu")
    stages = [sum(op.name == "nn.concat" for op in p) for p in (plain, optimized)]
    assert stages == [6 * 2, 4 * 2]
    a, b, c = np.random.default_rng(0).integers(17, size=(3, 4))
    expected = schoolbook(schoolbook(a, b, 17), c, 17)
    assert lect.compile(program)(a, b, c).tolist() == expected.tolist()
