"""Convolution and pooling, against loops over each element."""

import itertools

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import assert_close, check_op, random_tensor


def geometry(seed):
    random = np.random.default_rng(seed)
    rank = 1 + seed % 3

    def draw(low, high, count=rank):
        return random.integers(low, high, count, endpoint=True).tolist()

    attributes = {"strides": draw(1, 3), "pads": draw(0, 2, 2 * rank), "dilations": draw(1, 2)}
    return draw(5, 7), draw(1, 3), attributes


def reads(place, tap, strides, pads, dilations):
    return np.multiply(place, strides) + np.multiply(tap, dilations) - pads[: len(tap)]


def places(extents, kernel, strides, pads, dilations, ceil_mode=False):
    def count(k):
        end = extents[k] + pads[len(kernel) + k] + (strides[k] - 1) * ceil_mode
        starts = range(-pads[k], end - (kernel[k] - 1) * dilations[k], strides[k])
        return sum(not ceil_mode or start < extents[k] for start in starts)

    return [count(k) for k in range(len(kernel))]


def inside(at, low, high):
    return bool(np.all((at >= low) & (at < high)))


def conv(x, w, bias, groups, **window):
    y = np.zeros((len(x), len(w), *places(x.shape[2:], w.shape[2:], **window)))
    for place, tap in itertools.product(np.ndindex(y.shape[2:]), np.ndindex(w.shape[2:])):
        if inside(at := reads(place, tap, **window), 0, x.shape[2:]):
            pixels = x[..., *at].reshape(len(x), groups, -1)
            weights = w[..., *tap].reshape(groups, -1, w.shape[1])
            y[..., *place] += np.einsum("ngc,gmc->ngm", pixels, weights).reshape(y.shape[:2])
    return y + bias.reshape(-1, *[1] * (x.ndim - 2))


@pytest.mark.parametrize("seed", range(9))
def test_conv(seed):
    extents, kernel, window = geometry(seed)
    groups, depth, outputs = [(1, 3, 4), (2, 2, 6), (4, 1, 4)][seed // 3]
    x, w = random_tensor((2, groups * depth, *extents)), random_tensor((outputs, depth, *kernel))
    bias = random_tensor(outputs)
    check_op(nn.conv, x, w, bias, reference=conv, awkward=False, groups=groups, **window)


@pytest.mark.parametrize("seed", range(9))
def test_conv_transpose_is_the_adjoint_of_conv(seed, target):
    extents, kernel, window = geometry(seed)
    x, w = random_tensor((2, 4, *extents), float), random_tensor((6, 2, *kernel), float)
    y = conv(x, w, np.zeros(6), 2, **window)
    dy = random_tensor(y.shape, float, seed=1)
    reached = nn.conv_transpose(dy, w, groups=2, **{**window, "pads": None}).shape[2:]
    extra = np.reshape(window["pads"], (2, -1)).sum(0) + extents - reached

    def transposed(dy, w):
        return nn.conv_transpose(dy, w, groups=2, output_padding=extra, **window)

    assert_close(np.vdot(lect.jit(transposed, target=target)(dy, w), x), np.vdot(dy, y), rtol=1e-11)


def pool(x, kernel, ceil_mode, count_include_pad=None, **window):
    y = np.zeros((*x.shape[:2], *places(x.shape[2:], kernel, ceil_mode=ceil_mode, **window)))
    before, after = np.reshape(window["pads"], (2, -1))
    for place in np.ndindex(y.shape[2:]):
        read = [reads(place, tap, **window) for tap in np.ndindex(*kernel)]
        values = [x[..., *at] for at in read if inside(at, 0, x.shape[2:])]
        padded = sum(inside(at, -before, after + x.shape[2:]) for at in read)
        if count_include_pad is None:
            y[..., *place] = np.max(values, 0, initial=-np.inf)
        else:
            y[..., *place] = np.sum(values, 0) / (padded if count_include_pad else len(values))
    return y


@pytest.mark.parametrize("seed", range(12))
def test_pooling(seed):
    extents, kernel, window = geometry(seed)
    x, options = random_tensor((2, 3, *extents)), {"reference": pool, "awkward": False}
    window |= {"kernel": kernel, "ceil_mode": seed % 2 == 0}
    check_op(nn.max_pool, x, **options, **window)
    check_op(nn.avg_pool, x, count_include_pad=seed % 4 < 2, **options, **window)


def test_one_compilation_pads_every_length_to_a_whole_number_of_strides(target):
    w = random_tensor((2, 1, 3))

    def same(x):
        return nn.conv(x, w, strides=[2], pads=[x.shape[2] % 2, 1])

    dynamic = lect.IrContext.instance().foundation.tensor_type([1, 1, "n"], "float32")
    executable = lect.compile(lect.trace(same, dynamic), target)
    for n in (1, 4, 7):
        x = random_tensor((1, 1, n))
        expected = conv(x, w, np.zeros(2), 1, strides=[2], pads=[n % 2, 1], dilations=[1])
        assert expected.shape[2] == (n + 1) // 2
        assert_close(executable(x), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_pooling_with_windows_longer_than_the_input(seed, target):
    random = np.random.default_rng(seed)
    kernel, pads = random.integers(9, 13, 2).tolist(), random.integers(9, 14, 4).tolist()
    window = {"strides": [3, 5], "pads": pads, "dilations": [1 + seed % 2, 1]}
    window |= {"kernel": kernel, "ceil_mode": seed < 2}

    def pools(x):
        return nn.max_pool(x, **window), nn.avg_pool(x, count_include_pad=True, **window)

    shape = [1, 2, "h", "w"] if seed % 3 else [1, 2, 5, 4]
    type = lect.IrContext.instance().foundation.tensor_type(shape, "float32")
    executable = lect.compile(lect.trace(pools, type), target)
    for extents in [(5, 4), (6, 14)] if seed % 3 else [(5, 4)]:
        x = random_tensor((1, 2, *extents))
        largest, mean = executable(x)
        np.testing.assert_array_equal(largest, pool(x, **window))
        assert_close(mean, pool(x, count_include_pad=True, **window).astype("f"), atol=1e-6)


@pytest.mark.parametrize("extents", [(7, 5), pytest.param(("h", "w"), marks=pytest.mark.slow)])
def test_a_vast_window_costs_what_its_input_does(extents, target):
    """Each window has 10^14 taps, so a pool that visited them would not end."""
    taps = 10**7
    window = {"kernel": [taps] * 2, "strides": [taps] * 2, "pads": [taps // 2] * 4}

    def pools(x):
        last = x.transpose(0, 2, 3, 1)
        return (
            nn.max_pool(x, **window),
            nn.avg_pool(x, **window),
            nn.max_pool_channels_last(last, **window),
            nn.avg_pool_channels_last(last, count_include_pad=True, **window) * float(taps**2),
            nn.max_pool_indices(x, **window),
        )

    type = lect.IrContext.instance().foundation.tensor_type([1, 16, *extents], "float32")
    x = random_tensor((1, 16, 7, 5))
    planes = x.reshape(16, -1)
    expected = planes.max(1), planes.mean(1), planes.max(1), planes.sum(1), planes.argmax(1)
    results = lect.compile(lect.trace(pools, type), target)(x)
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual.ravel(), wanted, atol=1e-5)


OVERLAPPING = {
    "square": ((12, 14), [9, 7], [1, 2], [4, 3, 4, 2], [1, 1]),
    "cube": ((5, 6, 4), [3, 4, 3], [1, 1, 1], [1, 2, 1, 1, 0, 2], [1, 1, 2]),
    "long": ((700,), [300], [1], [0, 0], [1]),
    "long and strided": ((900,), [203], [3], [50, 11], [2]),
    "long beside a stride": ((5, 300), [1, 72], [2, 1], [0, 9, 0, 9], [1, 1]),
}


@pytest.mark.parametrize("free", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", OVERLAPPING)
def test_overlapping_windows_share_their_work(name, free):
    extents, *geometry = OVERLAPPING[name]
    window = dict(zip(["kernel", "strides", "pads", "dilations"], geometry, strict=True))
    window["ceil_mode"] = "strided" in name or name == "square"

    def pools(x):
        means = [nn.avg_pool(x, count_include_pad=counts, **window) for counts in (False, True)]
        return nn.max_pool(x, **window), *means

    shape = [1, 2, *(f"n{axis}" if free else n for axis, n in enumerate(extents))]
    program = lect.trace(pools, lect.IrContext.instance().foundation.tensor_type(shape, "float32"))
    executable, x = lect.compile(program), random_tensor((1, 2, *extents))
    kernels = [op.attribute("kernel") for op in executable.program if "pool" in op.name]
    assert 0 < max(map(np.prod, kernels)) <= np.prod(window["kernel"]) // 4
    x[0, 1].flat[3] = np.nan
    for actual, expected in zip(executable(x), lect.compile(program, "reference")(x), strict=True):
        assert_close(actual, expected, atol=1e-6)
