"""Each op's gradient against finite differences."""

import numpy as np
import pytest

import lect
import lect_autodiff
import lect_nn_ops as nn
from lect.testing import check_grad

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape)


def inside(*shape):
    return RANDOM.uniform(0.1, 0.9, shape)


UNARY = """negative absolute sign floor ceil trunc rint sqrt exp exp2 expm1 log log2 log10 log1p erf
sin cos tan asin acos atan sinh cosh tanh asinh atanh identity"""
ACTIVATIONS = """exp_or_zero relu leaky_relu elu selu celu sigmoid silu gelu softplus softsign mish
hard_sigmoid hard_swish softmax log_softmax norm"""
BINARY = """add subtract multiply divide floor_divide remainder fmod power maximum minimum copysign
atan2 add_n"""
X, IMAGE, LAST, BY_CHANNEL = normal(3, 4, 5), normal(2, 4, 5, 6), normal(2, 5, 6, 4), inside(4)
WINDOW = {"strides": [2, 1], "pads": [1, 0, 1, 2], "dilations": [1, 2]}
POOL = {"kernel": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
ROWS, PLACES = np.int64([[2, 0], [-1, 2]]), RANDOM.integers(0, 4, (3, 6, 5))
ZEROS = np.where(normal(3, 4) > 0.7, 0, normal(3, 4))


def rnn(cell, gates, *others, **attributes):
    sides = 1 + (attributes.get("direction") == "bidirectional")
    weights = [normal(sides, gates * 3, n) / 2 for n in (2, 3)]
    return (
        nn.recurrent,
        [normal(4, 2, 2), *weights, normal(sides, gates * 6), *others],
        {"cell": cell, **attributes},
    )


CASES = [
    *[(getattr(nn, name), [inside(2, 3)], {}) for name in UNARY.split()],
    *[(getattr(nn, name), [normal(2, 9) * 3], {}) for name in ACTIVATIONS.split()],
    *[(getattr(nn, name), [inside(2, 1, 3) * 4, normal(4, 1)], {}) for name in BINARY.split()],
    (nn.acosh, [inside(3) + 1], {}),
    (nn.gelu, [X], {"approximate": "tanh"}),
    (nn.select, [X > 0, X, normal(5)], {}),
    (nn.cast, [X], {"to": np.float64}),
    (nn.clip, [X, normal(5) - 1, normal(4, 1)], {}),
    (nn.clip, [X, None, normal(1)], {}),
    (nn.prelu, [X, normal(5)], {}),
    (nn.elementwise_add, [X, normal(4)], {"axis": 1}),
    (nn.reshape, [X], {"shape": [6, 10]}),
    (nn.transpose, [X], {"axes": [2, 0, -2]}),
    (nn.broadcast_to, [normal(4, 1)], {"shape": [2, 4, 3]}),
    (nn.expand, [normal(4, 1)], {"shape": [2, 4, 3]}),
    (nn.slice_, [X], {"starts": [2, 1, 0], "shape": [2, 1, 3], "steps": [-1, 1, 2]}),
    (nn.split, [X], {"sizes": [1, 3], "axis": 1}),
    (nn.concat, [X, normal(3, 1, 5), X], {"axis": -2}),
    (nn.tile, [X], {"repeats": [2, 1, 3]}),
    (nn.trilu, [X], {}),
    *[(nn.pad, [X], {"pads": [0, 2, 1, 1, 3, 0], "mode": m}) for m in ("reflect", "edge", "wrap")],
    (nn.pad, [X, normal()], {"pads": [0, 2, -1, 1, -1, 2]}),
    (nn.update_slice, [X, normal(3, 2, 5)], {"start": 1, "axis": 1}),
    (nn.gather, [X, ROWS], {"axis": 1}),
    (nn.gather_elements, [X, PLACES], {"axis": 1}),
    (nn.gather_nd, [X, ROWS], {}),
    *[
        (nn.scatter_elements, [X, PLACES, normal(3, 6, 5)], {"axis": 1, "reduction": r})
        for r in ("none", "add", "mul", "max")
    ],
    *[
        (nn.scatter_nd, [X, ROWS[:, :1], normal(2, 4, 5)], {"reduction": r})
        for r in ("none", "min")
    ],
    (nn.unique, [normal(6)], {}),
    (nn.sort, [X], {"axis": 1}),
    (nn.top_k, [X], {"k": 2}),
    *[(op, [X], {"axes": [0, -1]}) for op in (nn.reduce_sum, nn.reduce_mean, nn.reduce_max)],
    (nn.reduce_min, [X], {"keepdims": True}),
    (nn.reduce_prod, [ZEROS], {"axes": [0]}),
    (nn.cumsum, [X], {"axis": 1, "exclusive": True}),
    (nn.cumprod, [ZEROS], {"reverse": True}),
    (nn.cumprod, [ZEROS], {"axis": 0, "exclusive": True}),
    (nn.matmul, [X, normal(5, 2)], {}),
    (nn.matmul, [normal(2, 1, 3, 4), X], {}),
    (nn.einsum, [X, normal(5, 3), normal(4, 4)], {"equation": "abc,ca,bb->b"}),
    (nn.det, [normal(2, 3, 3)], {}),
    (nn.conv, [IMAGE, normal(6, 2, 3, 2), normal(6)], {**WINDOW, "groups": 2}),
    (nn.conv, [X, normal(2, 4, 2)], {"strides": [2], "pads": [1, 1]}),
    (
        nn.conv,
        [normal(1, 2, 4, 3, 5), normal(2, 2, 2, 2, 2)],
        {"strides": [2, 1, 3], "pads": [1] * 6},
    ),
    (
        nn.conv_transpose,
        [IMAGE, normal(4, 3, 3, 2), normal(6)],
        {**WINDOW, "groups": 2, "output_padding": [1, 0]},
    ),
    (nn.conv_channels_last, [LAST, normal(2, 4, 3, 2)], WINDOW),
    (nn.conv_transpose_channels_last, [LAST, normal(4, 2, 3, 2)], WINDOW),
    (nn.deform_conv, [IMAGE[:1], normal(2, 4, 4, 5), normal(1, 40, 2, 2)], {}),
    *[(op, [IMAGE], POOL) for op in (nn.max_pool, nn.avg_pool)],
    *[(op, [LAST], POOL) for op in (nn.max_pool_channels_last, nn.avg_pool_channels_last)],
    (nn.max_unpool, [normal(1, 1, 2), np.int64([[[3, 0]]])], {"shape": [1, 1, 5]}),
    (nn.col2im, [normal(1, 4, 6)], {"shape": [3, 4], "kernel": [2, 2]}),
    (nn.resize, [IMAGE], {"shape": [7, 4], "mode": "linear"}),
    (nn.sample, [X, inside(3, 6) * 4], {}),
    (nn.grid_sample, [IMAGE, normal(2, 3, 2, 2) / 2], {}),
    (nn.channel_shuffle, [IMAGE], {"groups": 2}),
    (nn.convert_layout, [IMAGE], {"to": "NC4HW4", "source": "NCHW"}),
    (nn.layer_norm, [X, normal(5), normal(5)], {}),
    (nn.rms_norm, [X, normal(5)], {}),
    (nn.instance_norm, [X, BY_CHANNEL, BY_CHANNEL], {}),
    (nn.group_norm, [IMAGE, BY_CHANNEL, BY_CHANNEL], {"groups": 2}),
    (nn.batch_norm, [IMAGE, *[BY_CHANNEL] * 4], {}),
    (nn.batch_norm_train, [IMAGE, *[BY_CHANNEL] * 4], {}),
    (lambda *x: nn.batch_norm_train(*x)[0], [IMAGE, *[BY_CHANNEL] * 4], {}),
    (nn.lrn, [IMAGE], {"size": 3, "alpha": 1.0}),
    (nn.relu_grad, [X, normal(3, 4, 5)], {}),
    (nn.elementwise_add_grad, [X, X, normal(5)], {}),
    (nn.batch_norm_grad, [IMAGE, normal(2, 4, 5, 6), *[BY_CHANNEL] * 3], {}),
    (nn.conv2d_grad, [normal(2, 2, 3, 5), IMAGE, normal(2, 4, 3, 2)], {}),
    (nn.dft, [normal(2, 5, 2)], {"length": 4}),
    (nn.dft, [normal(2, 5, 1)], {"length": 6, "onesided": True}),
    (nn.dft, [normal(5, 2, 2)], {"length": 7, "axis": 0, "inverse": True}),
    *[
        (nn.dft, [normal(2, 4, 2)], {"length": n, "inverse": True, "onesided": True})
        for n in (6, 7)
    ],
    (nn.stft, [normal(1, 9, 1), normal(4)], {"length": 4, "step": 2}),
    (
        nn.attention,
        [normal(4, 3, 2), normal(2, 5, 2), normal(2, 5, 3), normal(3, 5)],
        {"scale": 0.7},
    ),
    (
        nn.attention,
        [normal(2, 131, 2), normal(133, 2), normal(133, 2), normal(2, 1, 133)],
        {"window": 4},
    ),
    rnn("rnn", 1, direction="reverse"),
    rnn("gru", 3, np.int32([4, 2]), normal(2, 2, 3), direction="bidirectional"),
    rnn("gru", 3, linear_before_reset=True),
    rnn("lstm", 4, None, normal(1, 2, 3), normal(1, 2, 3), normal(1, 9)),
]

WITHOUT_A_GRADIENT = """trunc_divide bitwise_and bitwise_or bitwise_xor left_shift right_shift equal
not_equal less less_equal greater greater_equal invert isnan isinf bitcast iota from_sizes argmax
argmin argsort one_hot decode_blocks as_blocks shuffle_rows define_sizes nonzero conv_integer
non_max_suppression max_pool_indices random_uniform random_normal roi_align"""


def param(case):
    name = getattr(case[0], "name", "nn.batch_norm_train")
    is_quick = name.removeprefix("nn.") in ("power", "clip", "pad", "gather", "matmul", "softmax")
    return pytest.param(*case, id=name, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.parametrize(("op", "operands", "attributes"), list(map(param, CASES)))
def test_an_op(op, operands, attributes, target):
    check_grad(op, *operands, target=target, **attributes)


def test_packed_ops_which_compute_in_f32_have_the_gradients_of_their_dense_forms(target):
    x, codes, scales = (np.float32(normal(*shape)) for shape in [(2, 4), (4, 3), (2, 3)])

    def packed(x, scales):
        rows = nn.packed_gather(ROWS, codes, scales, axis=0, group=2)
        return np.sin(nn.packed_matmul(x, codes, scales, axis=0, group=2)).sum() + rows.sum()

    def dense(x, scales):
        weight = codes * nn.gather(scales, np.arange(4) // 2)
        return np.sin(x @ weight).sum() + nn.gather(weight.T, ROWS).sum()

    found, expected = (
        lect.compile(lect.trace(lect_autodiff.grad(f, (0, 1)), x, scales), target)(x, scales)
        for f in (packed, dense)
    )
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6)


def test_no_op_is_left_out():
    tested = {getattr(op, "name", "").removeprefix("nn.") for op, *_ in CASES}
    tested |= {"if", "loop", "packed_matmul", "packed_gather"}
    assert nn.NnDialect.ops.keys() - tested == set(WITHOUT_A_GRADIENT.split())


def test_the_check_finds_a_wrong_rule():
    with pytest.raises(lect.testing.CheckError, match="the gradient by operand 1"):
        check_grad(lambda a, b: a * b + lect_autodiff.stop_gradient(b) / 1000, X, X)
