"""The random ops, by the statistics of their draws."""

import numpy as np
import pytest

import lect
import lect_onnx

from .text_models import parse

COUNT = 40_000


def drawing(node):
    return lect.compile(
        lect_onnx.from_model(parse(f"g (float[n, m] x) => (float[] y) {{ y = {node} }}"))
    )


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        (f"RandomUniform<seed = 1.0, low = 2.0, high = 8.0, shape = [{COUNT}]>()", 5, 3**0.5),
        ("RandomNormalLike<seed = 1.0, mean = -3.0, scale = 2.0>(x)", -3, 2),
        ("Bernoulli<seed = 1.0>(x)", 0.2, 0.4),
    ],
)
def test_moments(node, mean, deviation):
    draws = drawing(node)(np.full((1, COUNT), 0.2, np.float32))
    assert (draws.mean(), draws.std()) == pytest.approx((mean, deviation), abs=0.02 * deviation)


def test_multinomial_frequencies():
    draws = drawing(f"Multinomial<seed = 1.0, sample_size = {COUNT}>(x)")(
        np.log(np.float32([[1, 3, 6]]))
    )
    assert np.bincount(draws[0]) / COUNT == pytest.approx([0.1, 0.3, 0.6], abs=0.01)


def test_only_a_seed_repeats_the_draws():
    x = np.zeros((4, 4), np.float32)
    free, seeded = drawing("RandomUniformLike(x)"), drawing("RandomUniformLike<seed = 5.0>(x)")
    assert not np.array_equal(free(x), free(x))
    assert np.array_equal(seeded(x), seeded(x))


def test_dropout_drops_only_in_training():
    text = """g (float[n] x, float ratio, bool training) => (float[n] y, bool[n] kept) {
        y, kept = Dropout<seed = 3>(x, ratio, training) }"""
    dropout, x = lect.compile(lect_onnx.from_model(parse(text))), np.full(COUNT, 3, np.float32)
    y, kept = dropout(x, np.float32(0.25), np.True_)
    assert kept.mean() == pytest.approx(0.75, abs=0.01)
    np.testing.assert_array_equal(y, np.where(kept, 4, 0))
    y, kept = dropout(x, np.float32(0.25), np.False_)
    assert kept.all() and np.array_equal(y, x)
