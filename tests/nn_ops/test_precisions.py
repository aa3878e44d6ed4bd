"""A lower precision may round the operands of products, and changes nothing else."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import lect
import lect_nn_ops as nn
from lect.testing import assert_relative_error, random_tensor, relative_error, round_to_precision


def convolved(x, w):
    return np.einsum("nchwij,ocij->nohw", sliding_window_view(x, w.shape[2:], (2, 3)), w)


def attended(q, k, v):
    weights = np.exp(q @ k.mT)
    return weights / weights.sum(-1, keepdims=True) @ v


PRODUCTS = {
    "matmul": (nn.matmul, np.matmul, [(9, 600), (600, 20)]),
    "convolution": (nn.conv, convolved, [(1, 64, 6, 7), (8, 64, 3, 3)]),
    "attention": (nn.attention, attended, [(2, 9, 16), (2, 40, 16), (2, 40, 8)]),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_loses_no_more_than_its_operands_rounding(name, target, precision):
    op, formula, shapes = PRODUCTS[name]
    operands = [random_tensor(shape, "float32", -1, 1, seed=k) for k, shape in enumerate(shapes)]
    exact = formula(*[x.astype(float) for x in operands])
    rounded = formula(*[round_to_precision(x, precision).astype(float) for x in operands])
    result = lect.jit(lambda *xs: op(*xs), target=target, precision=precision)(*operands)
    assert result.dtype == np.float32
    assert_relative_error(result, exact, 1e-5 + 3 * relative_error(rounded, exact))


def test_sums_are_kept_in_f32(target, precision):
    a, b = np.ones((3, 5001), np.float32), np.ones((5001, 2), np.float32)
    assert (lect.jit(lambda a, b: a @ b, target=target, precision=precision)(a, b) == 5001).all()


def test_other_ops_are_as_exact_as_ever(target, precision):
    x = random_tensor((5, 40))
    results = [
        lect.jit(lambda x: nn.softmax(x * x), target=target, precision=p)(x)
        for p in (precision, "full")
    ]
    np.testing.assert_array_equal(*results)
    weights = np.exp(x.astype(float) ** 2)
    assert_relative_error(results[0], weights / weights.sum(-1, keepdims=True), 1e-6)
