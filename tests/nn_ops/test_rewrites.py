"""The dialect's passes: IR in, IR out, and the same results on the reference."""

import ml_dtypes
import numpy as np
import pytest
from random_programs import Case, check, generate
from random_programs.draft import elements

import lect
import lect_nn_ops as nn

f16, f32, f64, bf16 = np.float16, np.float32, np.float64, ml_dtypes.bfloat16
PASSES = [
    *("remove-identities", "collapse-casts", "collapse-transposes", "merge-constants"),
    *("make-broadcasts-explicit", "compute-in-f32"),
]


def tensor(dtype=f32, shape=(2, 3)):
    return np.empty(shape, dtype)


def text(function, examples, passes=()):
    program = lect.trace(lambda *xs: function(*xs), *examples)
    lect.apply_passes(program, [*passes, "dce"])
    return str(program)


def rewrites(name, before, after, *examples):
    """Asserts that the pass makes one function of the other, and keeps the results."""
    assert text(before, examples, [name]) == text(after, examples)
    runs = [[elements(x.shape, x.dtype, seed) for x in examples] for seed in range(8)]
    check(Case(0, lect.trace(before, *examples), runs), "reference", passes=[name])


def leaves(name, function, *examples):
    assert text(function, examples, [name]) == text(function, examples)


def test_text_in_and_text_out():
    program = lect.parse(
        """
        func.func @main(%x: tensor<2x3x4xf16>) -> tensor<4x3x2xf16> {
          %0 = nn.cast(%x) {to = f32} : tensor<2x3x4xf32>
          %1 = nn.cast(%0) {to = f16} : tensor<2x3x4xf16>
          %2 = nn.transpose(%1) {axes = [1, 2, 0]} : tensor<3x4x2xf16>
          %3 = nn.identity(%2) : tensor<3x4x2xf16>
          %4 = nn.transpose(%3) {axes = [1, 0, -1]} : tensor<4x3x2xf16>
          return %4 : tensor<4x3x2xf16>
        }"""
    )
    lect.apply_passes(program, ["canonicalize"])
    assert [line.strip() for line in str(program).splitlines()[2:4]] == [
        "%0 = nn.transpose(%arg0) {axes = [2, 1, 0]} : tensor<4x3x2xf16>",
        "return %0 : tensor<4x3x2xf16>",
    ]


@pytest.mark.parametrize(
    ("dtype", "idle"),
    [
        (f32, nn.identity),
        (f32, lambda x: nn.reshape(x, shape=[-1, 3])),
        (f32, lambda x: nn.broadcast_to(x, shape=[2, 3])),
        (f32, lambda x: nn.tile(x, repeats=[1, 1])),
        (f32, lambda x: nn.concat(x, axis=1)),
        (f32, lambda x: nn.cast(x, to=f32)),
        (f32, lambda x: nn.transpose(x, axes=[0, -1])),
        (f32, lambda x: nn.slice_(x, starts=[0, 0], shape=[2, 3], steps=[1, 1])),
        (f32, lambda x: nn.pad(x, pads=[0] * 4, mode="edge")),
        (f32, lambda x: nn.negative(nn.negative(x))),
        (f32, lambda x: (1 * x / 1 - 0.0 + -0.0) ** 1),
        (f32, lambda x: nn.select(np.array([False]), -x, x)),
        (f32, lambda x: nn.select(np.array([[1], [2]]), x, -x)),
        (f32, lambda x: nn.select(x > 0, x, x)),
        (bf16, lambda x: nn.multiply(x, 1)),
        (np.int8, lambda x: ~~((0 + x - 0) * 1 | 0) << 0),
    ],
)
def test_identities_are_removed(dtype, idle):
    rewrites("remove-identities", lambda x: abs(idle(x)), abs, tensor(dtype))


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        (f32, lambda x: x + 0.0),
        (f32, lambda x: x - -0.0),
        (f32, lambda x: 0.0 - x),
        (f32, lambda x: x * 0),
        (f32, lambda x: 1 / x),
        (f32, lambda x: x * np.ones((1, 1, 1), f32)),
        (f32, lambda x: x[::-1]),
        (f32, lambda x: nn.pad(x, pads=[1, 0, -1, 0])),
        (f32, lambda x: nn.concat(x, x[:0])),
        (f32, lambda x: nn.select(np.array([True]), x[0], x)),
        (f32, lambda x: nn.select(np.array([True, False, True]), x, -x)),
        (f32, lambda x: x.T),
        (np.complex64, lambda x: x * 1),
    ],
)
def test_what_only_looks_like_an_identity_stays(dtype, function):
    leaves("remove-identities", function, tensor(dtype, (3, 3)))


def test_a_removed_identity_passes_its_name_on():
    program = lect.trace(lambda x: np.exp(nn.identity(-x).named("y")), tensor())
    lect.apply_passes(program, ["remove-identities"])
    lect.apply_passes(program, ["dce"], fetch=["y"])
    assert [op.name for op in program] == ["nn.negative"]


DTYPES = [np.bool_, np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, f16, bf16, f32, f64]


def through(*dtypes):
    def casts(x):
        for dtype in dtypes:
            x = nn.cast(x, to=dtype)
        return x

    return casts


@pytest.mark.parametrize(
    "dtypes",
    [
        (f16, f32, f64),
        (bf16, f64, np.int8),
        (np.uint8, np.int16, np.int8),
        (np.uint8, bf16, np.int32),
        (np.int32, f64, f32),
        (np.bool_, f16, np.uint8),
    ],
)
def test_a_cast_that_keeps_every_value_is_dropped(dtypes):
    first, middle, last = dtypes
    rewrites("collapse-casts", through(middle, last), through(last), tensor(first))
    rewrites("collapse-casts", through(middle, first), through(), tensor(first))


@pytest.mark.parametrize(
    "dtypes",
    [
        (f32, f16, f32),
        (f16, bf16, f32),
        (f32, np.int64, f32),
        (np.int32, f32, np.int32),
        (np.int64, f64, np.int64),
        (np.int8, np.uint32, np.int64),
        (np.int16, f32, np.int8),
        (np.int8, f32, np.uint8),
        (np.uint8, np.bool_, np.uint8),
    ],
)
def test_other_casts_stay(dtypes):
    leaves("collapse-casts", through(*dtypes[1:]), tensor(dtypes[0]))


@pytest.mark.parametrize("first", DTYPES)
def test_no_pair_of_casts_changes_its_results(first):
    x = np.concatenate([elements([40], first, seed) for seed in range(20)])
    program = lect.trace(lambda x: [through(a, b)(x) for a in DTYPES for b in DTYPES], x)
    expected = lect.compile(program, "reference")(x)
    lect.apply_passes(program, ["collapse-casts"])
    for actual, wanted in zip(lect.compile(program, "reference")(x), expected, strict=True):
        np.testing.assert_array_equal(actual.astype(f64), wanted.astype(f64))


def test_transposes_collapse():
    x = tensor(shape=(2, 3, 4))
    rewrites("collapse-transposes", lambda x: x.mT.T, lambda x: x.transpose(1, 2, 0), x)
    rewrites("collapse-transposes", lambda x: -x.T.mT.mT.T, lambda x: -x, x)


def test_a_long_chain_collapses_in_one_run():
    def chain(x):
        for _ in range(1501):
            x = nn.identity(x.T)
        return x

    assert text(chain, [tensor()], ["canonicalize"]) == text(lambda x: x.T, [tensor()])


W = np.arange(12, dtype=f32).reshape(3, 4)


def test_transposes_fold_into_matmul():
    a, b = tensor(shape=(5, 3, 2)), tensor(shape=(4, 3))
    rewrites("fold-into-matmul", lambda a, b: (a.mT @ b.T).mT, lambda a, b: b @ a, a, b)
    rewrites("fold-into-matmul", lambda b: (b @ W).T, lambda b: lect.constant(W.T) @ b.T, b)
    leaves("fold-into-matmul", lambda a, b: (b @ a).mT, a, b)
    leaves("fold-into-matmul", lambda a, b: (a.mT @ b.T).T, a, b)


def test_large_weights_absorb_their_transpose():
    weights = np.arange(400 * 500, dtype=f32).reshape(400, 500)
    program = lect.trace(lambda x: x @ lect.constant(weights).T, tensor(shape=(1, 500)))
    lect.apply_passes(program, ["fold-into-matmul"])
    constant, product = program
    assert product.name == "nn.matmul"
    np.testing.assert_array_equal(constant.result.constant, weights.T)


def test_scales_fold_into_matmul():
    x = tensor()
    rewrites("fold-into-matmul", lambda x: (x * 0.5) @ W / 4, lambda x: x @ (W / 8), x)
    rewrites("fold-into-matmul", lambda a, b: (a / 2) @ (2 * b).T, lambda a, b: a @ b.T, x, x)
    rewrites(
        "fold-into-matmul", lambda a, b: (a / 2) @ (b / 2).T, lambda a, b: a @ b.T * 0.25, x, x
    )


def test_scales_stay_where_they_would_do_harm():
    leaves("fold-into-matmul", lambda x: x @ (W * 1e20) * 1e20, tensor())
    leaves("fold-into-matmul", lambda x: x @ (W * 1e-20) * 1e-20, tensor())
    leaves("fold-into-matmul", lambda x: (x * 1e25) @ (x * 1e20).T, tensor())
    leaves("fold-into-matmul", lambda x: x @ W * 0, tensor())
    leaves("fold-into-matmul", lambda x: (2 / x) @ W, tensor())
    leaves("fold-into-matmul", lambda x: (x * 3) @ W.astype(f16) * 3, tensor(f16))
    leaves("fold-into-matmul", lambda x: ((y := x @ W) * 2, y), tensor())


@pytest.mark.parametrize("passes", [[], ["fold-into-matmul"]])
def test_attention_is_still_found(passes):
    def attend(q, k, v):
        scores = (q * 0.5).astype(f64).astype(f32) @ nn.identity(k.mT) / 4
        return nn.softmax(scores * 1) @ v

    program = lect.trace(attend, *[tensor(shape=(2, 9, 4))] * 3)
    lect.apply_passes(program, ["canonicalize", *passes, "optimize"])
    attention = program[len(program) - 1]
    assert attention.name == "nn.attention"
    assert attention.attribute("scale") == (0.125 if passes else 0.25)
    assert attention.operands[1] is program.inputs["k"]


def test_broadcasts_become_explicit():
    def spread(x, *shape):
        return nn.broadcast_to(x, shape=shape)

    name, column, row = "make-broadcasts-explicit", tensor(shape=(2, 1)), tensor(shape=(3,))
    rewrites(name, lambda a, b: a < b, lambda a, b: spread(a, 2, 3) < spread(b, 2, 3), column, row)
    rewrites(
        name,
        nn.select,
        lambda c, a, b: nn.select(spread(c, 2, 3), a, spread(b, 2, 3)),
        *(tensor(bool, ()), tensor(), row),
    )
    batch = tensor(shape=(5, 3, 4))
    rewrites(name, nn.matmul, lambda a, b: spread(a, 5, 2, 3) @ b, tensor(), batch)
    leaves(name, lambda x: x * x, tensor())


@pytest.mark.parametrize("dtype", [f16, bf16])
@pytest.mark.parametrize(
    "op", [nn.exp, nn.tanh, nn.cumsum, nn.reduce_sum, lambda x: nn.reduce_mean(x, axes=[0])]
)
def test_narrow_floats_are_computed_in_f32(op, dtype):
    rewrites("compute-in-f32", op, lambda x: op(x.astype(f32)).astype(dtype), tensor(dtype))
    leaves("compute-in-f32", op, tensor(f64))
    leaves("compute-in-f32", lambda x: x + x, tensor(dtype))


def test_constants_merge_where_nothing_rounds():
    name = "merge-constants"
    rewrites(name, lambda x: 100 + (x + 100), lambda x: x + -56, tensor(np.int8))
    rewrites(name, lambda x: x * 2 * 3 * 5, lambda x: x * 30, tensor(np.uint32))
    rewrites(
        name, lambda x: nn.maximum(nn.maximum(x, 0.0), -0.0), lambda x: nn.maximum(x, 0), tensor()
    )
    leaves(name, lambda x: x + 0.1 + 0.2, tensor())
    leaves(name, lambda x: (x + 1) * 2, tensor(np.int8))


def test_a_filled_tensor_is_computed_without_being_expanded():
    def filled(number, *shape):
        return nn.broadcast_to(f32(number), shape=shape)

    def before(x):
        return x + np.sqrt(filled(2, 900, 3) * 8).T

    rewrites("merge-constants", before, lambda x: x + filled(4, 3, 900), tensor(shape=(900,)))


@pytest.mark.slow
@pytest.mark.parametrize("name", PASSES)
def test_random_programs_keep_their_results(name):
    for seed in range(5000, 5025):
        check(generate(seed), "reference", passes=[name])


def test_a_log_softmax_that_is_spelled_out_is_found():
    def spelled_out(x, summed=1):
        shifted = x - np.max(x, axis=1, keepdims=True)
        return shifted - np.log(np.sum(np.exp(shifted), axis=summed, keepdims=True))

    x = f32([[0, -18, -18]])
    result = lect.compile(lect.trace(lambda x: spelled_out(x), x))(x)
    np.testing.assert_allclose(result, spelled_out(x.astype(f64)), rtol=1e-6)
    assert "log_softmax" not in text(lambda x: spelled_out(x, summed=0), [x], ["optimize"])
