"""Ops that are made of others, whole and decomposed, against formulas in float64."""

import math

import ml_dtypes
import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import assert_close, check_op, random_tensor

erf = np.vectorize(math.erf, otypes=[float])


def floats(*shape, low=-4, high=4, dtype="float32"):
    return random_tensor(shape, dtype, low, high, seed=abs(low) + len(shape))


def softplus(x):
    return np.logaddexp(x, 0)


def tanh_gelu(x, approximate):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


ACTIVATIONS = [
    (nn.relu, {}, lambda x: np.maximum(x, 0)),
    (nn.leaky_relu, {"alpha": 0.3}, lambda x, alpha: np.where(x >= 0, x, alpha * x)),
    (nn.elu, {"alpha": 2}, lambda x, alpha: np.where(x > 0, x, alpha * (np.exp(x) - 1))),
    (nn.selu, {}, lambda x: 1.050700987 * np.where(x > 0, x, 1.673263242 * (np.exp(x) - 1))),
    (
        nn.celu,
        {"alpha": 2},
        lambda x, alpha: np.maximum(x, 0) + np.minimum(0, alpha * (np.exp(x / alpha) - 1)),
    ),
    (nn.sigmoid, {}, lambda x: np.exp(-softplus(-x))),
    (nn.silu, {}, lambda x: x * np.exp(-softplus(-x))),
    (nn.gelu, {}, lambda x: x * (1 + erf(x / math.sqrt(2))) / 2),
    (nn.gelu, {"approximate": "tanh"}, tanh_gelu),
    (nn.softplus, {}, softplus),
    (nn.softsign, {}, lambda x: np.sign(x) * abs(x) / (1 + abs(x))),
    (nn.mish, {}, lambda x: x * np.tanh(softplus(x))),
    (nn.hard_sigmoid, {}, lambda x: np.clip(x / 5 + 0.5, 0, 1)),
    (nn.hard_swish, {}, lambda x: x * np.clip(x + 3, 0, 6) / 6),
]


@pytest.mark.parametrize(
    ("op", "attributes", "formula"), ACTIVATIONS, ids=[case[0].name for case in ACTIVATIONS]
)
def test_activations(op, attributes, formula):
    check_op(op, floats(19), reference=formula, **attributes)
    check_op(op, floats(), reference=formula, awkward=False, **attributes)
    check_op(op, floats(33, low=-200, high=200), reference=formula, awkward=False, **attributes)


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16])
def test_narrow_floats_round_once(dtype):
    x = floats(8, 32, dtype=dtype)
    for op in (nn.gelu, nn.mish, nn.softmax, nn.layer_norm, lambda x: nn.add_n(x, x[::-1], x)):
        assert_close(op(x), op(x.astype("float32")).astype(dtype), rtol=0, atol=0)


def mean(x, axes):
    return x.sum(axes, keepdims=True) / np.float64(math.prod(x.shape[axis] for axis in axes))


def standard(x, axes, eps=1e-5):
    return (x - mean(x, axes)) / np.sqrt(mean((x - mean(x, axes)) ** 2, axes) + eps)


def log_softmax(x, axes):
    x = x - x.max(axes, keepdims=True, initial=-np.inf)
    return x - np.log(np.exp(x).sum(axes, keepdims=True))


def channels(vector):
    return vector[:, None, None]


def group_norm(x, scale, bias, groups):
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])
    return standard(grouped, (2, 3, 4)).reshape(x.shape) * channels(scale) + channels(bias)


def batch_norm(x, scale, bias, mean, variance, layout):
    x = np.moveaxis(x, 1, -1) if layout == "NCHW" else x
    y = (x - mean) / np.sqrt(variance + 1e-5) * scale + bias
    return np.moveaxis(y, -1, 1) if layout == "NCHW" else y


def batch_norm_train(x, scale, bias, moving_mean, moving_variance, layout):
    axes = (0, 2, 3) if layout == "NCHW" else (0, 1, 2)
    centre, spread = mean(x, axes).ravel(), mean((x - mean(x, axes)) ** 2, axes).ravel()
    moving = 0.9 * moving_mean + 0.1 * centre, 0.9 * moving_variance + 0.1 * spread
    return batch_norm(x, scale, bias, centre, spread, layout), centre, spread, *moving


def lrn(x, size, alpha):
    y = np.empty_like(x)
    for c in range(x.shape[1]):
        near = x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1]
        y[:, c] = x[:, c] / (1 + alpha / size * (near**2).sum(1)) ** 0.75
    return y


def one_hot(indices, depth, axis):
    hot = [(indices == k) | (indices == k - depth) for k in range(depth)]
    return np.stack(hot, axis)


NCHW, NHWC = floats(2, 6, 4, 5), floats(2, 4, 5, 6)
SCALE, BIAS, VARIANCE = floats(6, low=1), floats(6, low=-2), floats(6, low=3)
STATISTICS = [SCALE, BIAS, floats(6), VARIANCE]
CASES = [
    (nn.clip, [NHWC, BIAS, SCALE], {}, np.clip),
    (nn.clip, [NHWC, None, 1.5], {}, np.clip),
    (nn.prelu, [NHWC, BIAS], {}, lambda x, slope: np.where(x < 0, slope * x, x)),
    (nn.softmax, [NCHW * 50], {"axes": (1, 3)}, lambda x, axes: np.exp(log_softmax(x, axes))),
    (nn.log_softmax, [NCHW * 50], {"axes": (-1,)}, log_softmax),
    (nn.norm, [NCHW], {}, lambda x: x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-5)),
    (nn.layer_norm, [NHWC, SCALE, BIAS], {}, lambda x, s, b: standard(x, (3,)) * s + b),
    (nn.layer_norm, [NCHW], {"axes": (1, 2), "eps": 0.1}, standard),
    (nn.rms_norm, [NHWC, SCALE], {}, lambda x, s: x * s / np.sqrt(mean(x * x, (3,)) + 1e-5)),
    (
        nn.instance_norm,
        [NCHW, SCALE, BIAS],
        {},
        lambda x, s, b: standard(x, (2, 3)) * channels(s) + channels(b),
    ),
    (nn.group_norm, [NCHW, SCALE, BIAS], {"groups": 3}, group_norm),
    (nn.batch_norm, [NCHW, *STATISTICS], {"layout": "NCHW"}, batch_norm),
    (nn.batch_norm, [NHWC, *STATISTICS], {"layout": "NHWC"}, batch_norm),
    (nn.batch_norm_train, [NCHW, *STATISTICS], {"layout": "NCHW"}, batch_norm_train),
    (nn.batch_norm_train, [NHWC, *STATISTICS], {"layout": "NHWC"}, batch_norm_train),
    (nn.lrn, [NCHW], {"size": 4, "alpha": 0.5}, lrn),
    (nn.add_n, [NHWC, BIAS, floats()], {}, lambda a, b, c: a + b + c),
    (nn.elementwise_add, [NCHW, BIAS], {"axis": 1}, lambda x, y, axis: x + channels(y)),
    (nn.elementwise_add, [BIAS, NHWC], {}, np.add),
    (nn.identity, [NCHW], {}, lambda x: x),
    (nn.split, [NCHW], {"sizes": [1, 0, 5], "axis": 1}, lambda x, **_: np.split(x, [1, 1], 1)),
    (nn.tile, [floats(3, 4)], {"repeats": [2, 3]}, lambda x, repeats: np.tile(x, repeats)),
    (nn.trilu, [NCHW], {"k": 1}, np.triu),
    (nn.trilu, [NCHW > 0], {"k": -1, "upper": False}, lambda x, k, upper: np.tril(x, k)),
    (nn.one_hot, [random_tensor((3, 5), "int8", -6, 6)], {"depth": 4, "axis": 1}, one_hot),
]


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "formula"), CASES, ids=[case[0].name for case in CASES]
)
def test_against_a_formula(op, operands, attributes, formula):
    check_op(op, *operands, reference=formula, **attributes)


@pytest.mark.parametrize(
    ("op", "operands", "attributes"), [case[:3] for case in CASES], ids=[c[0].name for c in CASES]
)
def test_decomposing_leaves_primitives_that_compute_the_same(op, operands, attributes):
    program = lect.trace(lambda: op(*operands, **attributes))
    lect.apply_passes(program, ["decompose"])
    assert all(o.definition.instance(o).is_primitive for o in program if o.name.startswith("nn."))
    assert op.name not in [o.name for o in program]
    np.testing.assert_equal(lect.compile(program, "reference")(), op(*operands, **attributes))


def test_variance_survives_a_large_mean(target):
    x = np.array([[10_000, 10_001, 10_002, 10_003]], "float32")
    assert_close(lect.jit(nn.layer_norm, target=target)(x), standard(x.astype(float), (1,)))


def test_add_n_adds_from_left_to_right(target):
    terms = [np.array([value], "float32") for value in (1e8, -1e8, 1)]
    assert lect.jit(nn.add_n, target=target)(*terms) == 1
    assert lect.jit(nn.add_n, target=target)(*terms[::-1]) == 0


def test_log_softmax_of_a_near_certainty_is_not_zero(target):
    result = lect.jit(nn.log_softmax, target=target)(np.array([0, -18, -18], "float32"))
    assert_close(result[0], -math.log1p(2 * math.exp(-18)), rtol=1e-6, atol=0)
