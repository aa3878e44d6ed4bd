"""Long sums keep their digits on every target. Equal terms are the worst case: errors add up."""

import math

import numpy as np
import pytest

import lect
import lect_kernel as kernel
import lect_nn_ops as nn

RTOL = 1e-6


@pytest.fixture(params=["fixed", "dynamic"])
def run(request, target):
    def compiled(function, x):
        shape = [f"n{a}" if request.param == "dynamic" else n for a, n in enumerate(x.shape)]
        type = lect.IrContext.instance().foundation.tensor_type(shape, x.dtype)
        return lect.compile(lect.trace(lambda x: function(x), type), target)(x)

    return compiled


@pytest.mark.parametrize(
    ("shape", "function"),
    [
        ((500_001,), np.sum),
        ((300, 400, 3), lambda x: x.mean((0, 1))),
        ((5000, 70), lambda x: x.sum(0)),
        ((5000, 2, 7), lambda x: x.sum((0, 2))),
        ((20_000, 2), lambda x: np.sqrt((x * x).sum(0))),
        ((20_000,), np.cumsum),
        ((5000, 19), lambda x: np.cumsum(x, 0)),
    ],
)
def test_sums_of_equal_terms(run, shape, function):
    x = np.full(shape, 0.9, np.float32)
    np.testing.assert_allclose(run(function, x), function(x.astype(np.float64)), rtol=RTOL)


def test_variance_and_softmax_down_columns(run):
    x = np.tile(np.float32([[0.1, 2.3], [0.7, 1.2]]), (10_000, 1))
    variance, weights = run(lambda x: (x.var(0), nn.softmax(x, axes=[0])), x)
    wide = x.astype(np.float64)
    np.testing.assert_allclose(variance, wide.var(0), rtol=RTOL)
    np.testing.assert_allclose(weights, np.exp(wide) / np.exp(wide).sum(0), rtol=RTOL)


def test_a_large_pool(target):
    x = np.full((1, 16, 60, 61), 0.9, np.float32)
    program = lect.trace(lambda x: nn.avg_pool(x, kernel=[60, 60]), x)
    np.testing.assert_allclose(lect.compile(program, target)(x), 0.9, rtol=RTOL)


def test_a_formula_whose_sums_differ_in_length(run):
    def prefixes(x):
        return kernel.compute([4], lambda i: kernel.sum(x.shape[0] - i * 6660, lambda k: x[k]))

    x = np.full(20_000, 0.9, np.float32)
    np.testing.assert_allclose(run(prefixes, x), [0.9 * n for n in range(20_000, 0, -6660)], RTOL)


def test_the_reference_of_a_formula_that_it_takes_in_many_pieces(monkeypatch):
    monkeypatch.setattr("lect_kernel.evaluation._ELEMENTS_AT_ONCE", 1)
    x = np.full(2000, 0.9, np.float32)
    program = lect.trace(lambda x: kernel.compute([], lambda: kernel.sum(2000, lambda k: x[k])), x)
    assert lect.compile(program, "reference")(x) == np.float32(math.fsum(x))


def test_f64_down_columns(run):
    x = np.full((50_000, 3), 0.1)
    np.testing.assert_allclose(run(lambda x: x.sum(0), x), math.fsum(x[:, 0]), rtol=2e-15)


def test_infinities_and_nan_pass_through_the_blocks(run):
    x = np.ones((20_000, 5), np.float32)
    x[3, :3], x[19_000, 2], x[:, 3], x[7, 4] = [np.inf, -np.inf, np.inf], -np.inf, 1e35, np.nan
    with np.errstate(all="ignore"):
        sums = run(lambda x: x.sum(0), x)
    np.testing.assert_array_equal(sums, [np.inf, -np.inf, np.nan, np.inf, np.nan])


@pytest.mark.parametrize("axis", [0, 1, None])
def test_cpu_sums_have_equal_bits_on_any_number_of_threads(axis):
    x = np.random.default_rng(0).standard_normal((700, 1500), np.float32)
    program = lect.trace(lambda x: x.sum(axis), x)
    assert len({lect.compile(program, threads=n)(x).tobytes() for n in (1, 2, 5)}) == 1
