"""The passes that lay networks out for the CPU keep their results, and leave less to move."""

from collections import Counter

import numpy as np
import pytest

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import testing

pytestmark = pytest.mark.cpu

SAME = {"pads": [1, 1, 1, 1]}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def layer(x, outputs, taps=1, groups=1, seed=0, **window):
    w = normal(outputs, x.shape[1] // groups, taps, taps, seed=seed)
    return nn.conv(x, w, normal(outputs, seed=seed), groups=groups, **window)


def normalised(x, variance=1.5):
    scale, shift, mean = (normal(x.shape[1], seed=seed) for seed in (1, 2, 3))
    return nn.batch_norm(x, scale, shift, mean, np.full_like(mean, variance), eps=0.0)


def optimised(network, x, target="cpu"):
    """How often each op is in the network once it is optimised, and found to give the same."""
    program = lect.trace(network, x)
    lect.apply_passes(program, ["canonicalize", "optimize"], target=target)
    testing.assert_relative_error(lect.compile(program, target)(x), network(x), 1e-5)
    return Counter(op.name.removeprefix("nn.") for op in program)


def residual(x):
    stem = nn.max_pool(nn.relu(normalised(layer(x, 16, 3))), kernel=[2, 2], strides=[2, 2])
    block = normalised(layer(stem, 16, 3, **SAME)) + stem
    return nn.avg_pool(nn.relu(block), kernel=[2, 2])


def test_a_network_is_transposed_only_at_its_end():
    ops = optimised(residual, normal(1, 3, 12, 14))
    assert (ops["transpose"], ops["conv_channels_last"], ops["batch_norm"]) == (1, 2, 0)


def test_other_targets_keep_their_layout():
    ops = optimised(residual, normal(1, 3, 12, 14), "reference")
    assert (ops["transpose"], ops["conv"], ops["batch_norm"]) == (0, 2, 0)


def test_a_batch_norm_that_divides_by_zero_is_not_folded():
    x = normal(1, 2, 3, 3)
    program = lect.trace(lambda x: normalised(layer(x, 4), variance=0), x)
    lect.apply_passes(program, ["optimize"], target="reference")
    assert np.isinf(lect.compile(program, "reference")(x)).all()


@pytest.mark.parametrize(
    ("groups", "members"), [(3, 10), pytest.param(12, 9, marks=pytest.mark.slow)]
)
def test_a_shuffle_goes_into_the_addresses_of_a_later_convolution(groups, members):
    channels = groups * members

    def unit(x):
        shuffled = nn.channel_shuffle(layer(x, channels, groups=groups), groups=groups)
        return layer(layer(shuffled, channels, 3, channels, **SAME), channels, 1, groups, seed=1)

    assert optimised(unit, normal(2, channels, 4, 5))["channel_shuffle"] == 0


@pytest.mark.parametrize(("outputs", "joins"), [(8, 0), (32, 1)])
def test_parts_are_joined_only_where_that_is_cheaper(outputs, joins):
    def fire(x):
        joined = nn.concat(layer(x, 8), layer(x, 24, seed=1), axis=1)
        return layer(nn.max_pool(joined, kernel=[2, 2]), outputs)

    assert optimised(fire, normal(1, 8, 5, 5))["concat"] == joins


BETWEEN = {
    "broadcast": lambda x: np.where(x > 0, x * normal(8, 1, 1), normal(6)),
    "gate": lambda x: x * nn.sigmoid(nn.reduce_mean(x, axes=[2, -1], keepdims=True)),
    "pad": lambda x: nn.pad(x, pads=[0, 0, 1, 2, 0, 0, 0, 3], mode="reflect"),
    "slice": lambda x: x[:, ::-1, 1:, ::2],
    "split": lambda x: np.concatenate(np.split(x, [2], axis=2)[::-1], axis=2),
    "resize": lambda x: nn.resize(x, shape=[7, 9]),
    "batch norm": lambda x: normalised(nn.relu(x)),
    "instance norm": lambda x: nn.instance_norm(x, normal(8), normal(8, seed=1)),
    "group norm": lambda x: nn.group_norm(x, normal(8), groups=2),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_an_op_between_convolutions_moves_to_their_layout(name):
    x, network = normal(2, 3, 5, 6), lambda x: layer(BETWEEN[name](layer(x, 8)), 4)
    program = lect.trace(network, x)
    lect.apply_passes(program, ["optimize"], target="cpu")
    assert [op.name for op in program].count("nn.transpose") == 1
    testing.assert_relative_error(lect.compile(program, "reference")(x), network(x), 1e-5)


class Vision(lect.Dialect):
    name = "vision"


@Vision.op(traits=[lect.Elementwise])
def cubed(x: lect.Tensor) -> lect.Tensor:
    return kernel.compute(x.shape, lambda *i: x[i] ** 3)


@Vision.op
def mirrored(x: lect.Tensor, *, axis: int) -> lect.Tensor:
    return kernel.compute(
        x.shape, lambda *i: x[*i[:axis], x.shape[axis] - 1 - i[axis], *i[axis + 1 :]]
    )


@Vision.attach(mirrored)
class Mirrored(nn.HasChannelsLast):
    def build(self, x, *, axis):
        return mirrored(self.last(x), axis=self.axis(axis, x))


@pytest.mark.parametrize("op", [cubed, lambda x: mirrored(x, axis=2)], ids=["trait", "interface"])
def test_an_outsiders_op_keeps_the_layout(op):
    ops = optimised(lambda x: layer(op(layer(x, 8)), 4), normal(2, 3, 5, 6))
    assert ops["transpose"] == 1
