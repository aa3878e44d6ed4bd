"""Calling, binding and jit, on every target."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lect
from lect_builtin import TensorType

X = np.arange(12, dtype=np.float32).reshape(3, 4)
B = np.float32([1, 2, 3, 4])


@pytest.fixture
def affine(target):
    ctx = lect.IrContext.instance()
    rows = TensorType.get(ctx, ["n", 4], ctx.foundation.element_type("float32"))
    return lect.compile(lect.trace(lambda x, b: {"y": x * 2 + b}, rows, B), target)


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x.astype(">f4"),
        np.asfortranarray,
        unaligned,
        memoryview,
    ],
)
def test_inputs_may_be_laid_out_in_any_way(affine, arrange):
    for given in (X, arrange(X), arrange(X), X):
        np.testing.assert_array_equal(affine(given, B), X * 2 + B)


def test_one_compilation_serves_every_size(affine):
    for rows in (3, 0, 1000, 1, 3):
        x = np.ones((rows, 4), np.float32)
        np.testing.assert_array_equal(affine.run({"b": B, "x": x})["y"], x * 2 + B)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": X.astype(np.float64), "b": B}, "'x' must have dtype float32, not float64"),
        ({"x": X.T, "b": B}, r"'x' must have shape \[n, 4\]"),
        ({"x": X[0], "b": B}, r"'x' must have shape \[n, 4\], not \[4\]"),
        ({"x": X}, "the input 'b' is missing"),
        ({"xs": X, "b": B}, "there is no input 'xs'; did you mean 'x'"),
        ({"x": "text", "b": B}, "'x' is not an array of numbers"),
    ],
)
def test_a_wrong_input_is_named(affine, inputs, message):
    affine(X, B)
    with pytest.raises(lect.InputError, match=message):
        affine.run(inputs)


def test_sizes_that_must_be_equal_are_checked_at_the_call(target):
    foundation = lect.IrContext.instance().foundation
    types = [foundation.tensor_type([name], "float32") for name in "nm"]
    add = lect.compile(lect.trace(lambda a, b: a + b, *types), target)
    np.testing.assert_array_equal(add(B, B), 2 * B)
    with pytest.raises(lect.LectError, match=r"test_executables.py:\d+: .*cannot broadcast"):
        add(B, B[:3])


def test_outputs_share_memory_with_nothing(target):
    def function(x):
        doubled = x * 2
        return x, x.reshape(-1), doubled, doubled, lect.constant(B), lect.constant(B) + 1

    executable = lect.compile(lect.trace(function, X), target)
    arrays = [X, B, *executable(X), *executable(X)]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])
    assert all(array.flags.writeable for array in arrays)


def test_a_constant_is_what_it_was_when_traced(target):
    weights = np.ones(2000, np.float32)
    program = lect.trace(lambda x: x + weights, weights)
    weights[:] = 5
    assert lect.compile(program, target)(weights)[0] == 6


def test_a_bound_call_reads_and_writes_the_callers_arrays(affine):
    x, y = X.copy(), np.empty_like(X)
    call = affine.bind(inputs=[x, B], outputs=[y])
    for value in (1, 2):
        x[...] = value
        call.run()
        np.testing.assert_array_equal(y, x * 2 + B)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[::-1], np.empty_like(X), "'x' would need a copy"),
        (X.astype(">f4"), np.empty_like(X), "'x' would need a copy"),
        (X, np.empty((2, 4), np.float32), "'y' must have shape"),
        (X, unaligned(X), "'y' is read-only"),
        (X, X, "'y' overlaps"),
    ],
)
def test_bind_refuses_what_it_cannot_use_in_place(affine, x, y, message):
    with pytest.raises(lect.InputError, match=message):
        affine.bind([x, B], [y])


def test_jit_traces_once_for_each_shape_and_constant(target):
    traces = []

    @lect.jit(target=target)
    def elu(x, alpha=1.0):
        traces.append(x.shape)
        return np.where(x > 0, x, alpha * (np.exp(x) - 1))

    for x, alpha in ((X - 5, 1.0), (X, 1.0), (B, 1.0), (-B, 0.5)):
        expected = np.where(x > 0, x, alpha * np.expm1(x))
        np.testing.assert_allclose(elu(x, alpha=alpha), expected, rtol=1e-6)
    assert traces == [(3, 4), (4,), (4,)]


def test_jit_keeps_the_most_recently_used_compilations():
    traces = []

    @lect.jit(target="reference")
    def shift(x, by):
        traces.append(by)
        return x + by

    for by in [*range(128), 0, 128, 0, 2, 1]:
        np.testing.assert_array_equal(shift(B, by), B + by)
    assert traces == [*range(129), 1]


def test_jit_evicts_safely_among_threads(monkeypatch):
    monkeypatch.setattr(sys.modules[lect.jit.__module__], "_MAX_COMPILATIONS", 2)
    shift = lect.jit(lambda x, by: x + by, target="reference")
    amounts = np.random.default_rng(0).integers(5, size=200).tolist()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda by: shift(B, by), amounts))
    np.testing.assert_array_equal(results, np.add.outer(amounts, B))


def test_a_jitted_function_is_traced_through():
    double = lect.jit(lambda x: x * 2)
    assert [op.name for op in lect.trace(lambda x: double(x), X)][-1] == "nn.multiply"


def test_branching_on_a_traced_tensor_is_explained():
    with pytest.raises(lect.LectError, match=r"test_executables.py:\d+: .*use np.where"):
        lect.jit(lambda x: x if x.sum() > 0 else -x)(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cpus"}, "unknown target 'cpus'"),
        ({"precision": "half"}, "precision must be one of"),
        ({"threads": 0}, "threads must be a positive integer"),
        ({"colour": 1}, "has no option 'colour'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(lect.LectError, match=message):
        lect.compile(lect.trace(lambda x: x, X), **options)
