"""The order in which `einsum` contracts its operands."""

import math

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect import sizes
from lect.testing import assert_close, random_tensor


def matmuls(equation, *shapes):
    """The shapes of the operands of each matmul in the op's body."""
    types = [lect.IrContext.instance().foundation.tensor_type(s, "float32") for s in shapes]
    (op,) = lect.trace(lambda *xs: nn.einsum(*xs, equation=equation), *types)
    body = nn.einsum.instance(op).body
    return [[x.type.shape for x in op.operands] for op in body if op.definition is nn.matmul]


def multiplications(equation, *shapes):
    return sum(math.prod(left) * right[-1] for left, right in matmuls(equation, *shapes))


def test_the_order_is_the_cheapest():
    n, square = sizes.symbol("n"), (300, 300)
    assert multiplications("ia,jb,ab->ij", square, square, square) == 2 * 300**3
    assert multiplications("ia,jb,ab->ij", *[("n", "n")] * 3) == 2 * n * n * n
    assert multiplications("...ij,jk,k->...i", ("n", 300, 300), square, (300,)) == 300**2 * (n + 1)
    chain = ",".join(map("".join, zip("abcdefghi", "bcdefghij", strict=True))) + ",j->a"
    assert multiplications(chain, *[square] * 9, (300,)) == 9 * 300**2


def test_an_intermediate_result_may_be_larger_than_the_operands():
    """Left to right would start with an outer product."""
    shapes = [(20, 20, 20)] * 4
    assert multiplications("abc,def,cdg,beh->afgh", *shapes[:4]) <= 2 * 20**5 + 20**6
    assert len(matmuls("abc,def,cdg,beh->afgh", *shapes)) == 3


def test_the_earlier_operand_stays_on_the_left():
    found = matmuls("bi,ir,ro->bo", (32, 512), (512, 4), (4, 256))
    assert found == [[(32, 512), (512, 4)], [(32, 4), (4, 256)]]


@pytest.mark.parametrize("seed", range(30))
def test_random_equations_agree_with_numpy(seed):
    random = np.random.default_rng(seed)
    extents = dict(zip("abcdef", random.integers(seed % 10 > 0, 5, 6).tolist(), strict=True))
    terms = ["".join(random.choice([*extents], random.integers(4))) for _ in range(3 + seed % 6)]
    output = "".join(label for label in sorted(set("".join(terms))) if random.random() < 0.4)
    arrays = [random_tensor([extents[x] for x in term], float, seed=random) for term in terms]
    equation = f"{','.join(terms)}->{output}"
    actual = lect.jit(lambda *xs: np.einsum(equation, *xs), target="reference")(*arrays)
    assert_close(actual, np.einsum(equation, *arrays), atol=1e-12)
