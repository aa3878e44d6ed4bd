"""Random numbers in compiled code."""

import math

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect_nn_ops.threefry import threefry


@pytest.mark.parametrize(
    ("key", "counter", "words"),
    [
        (0, 0, (0x6B200159, 0x99BA4EFE)),
        (2**64 - 1, 2**64 - 1, (0x1CB996FC, 0xBB002BE7)),
        (0x03707344_13198A2E, 0x85A308D3_243F6A88, (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_the_generator_gives_its_published_answers(key, counter, words):
    assert tuple(word[0] for word in threefry(np.uint64([key]), np.uint64([counter]))) == words


def compiled(seed, target=None):
    def draws(x):
        free = [op(shape=x.shape, seed=seed) for op in (nn.random_uniform, nn.random_normal)]
        return *free, nn.random_uniform(shape=[4], seed=seed)

    ctx = lect.IrContext.instance()
    return lect.compile(lect.trace(draws, ctx.foundation.tensor_type(["n", 7], "int8")), target)


def test_a_seed_gives_the_same_draws_on_every_target():
    x, executable = np.zeros((300, 7), np.int8), compiled(2**40 + 5)
    assert not executable.host_ops
    (uniform, normal, _), expected = executable(x), compiled(2**40 + 5, "reference")(x)
    np.testing.assert_array_equal(uniform, expected[0])
    np.testing.assert_allclose(normal, expected[1], atol=4e-6)


def test_draws_without_a_seed_are_new_and_have_their_distribution():
    x, executable = np.zeros((3000, 7), np.int8), compiled(None)
    assert not executable.host_ops
    assert len(executable.plan.launches) <= 6  # A key and its draws, for each op.
    first, second = executable(x), executable(x)
    assert not any(map(np.array_equal, first, second))
    assert not np.array_equal(first[0][0, :4], first[2])
    normal = (1 + np.vectorize(math.erf)(first[1] / math.sqrt(2))) / 2
    for draws in first[0], normal:  # By chance, this distance has a probability below 1e-15.
        assert abs(np.sort(draws, None) - np.linspace(0, 1, x.size)).max() < 0.03
