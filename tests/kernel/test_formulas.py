"""The language of formulas, on every target, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import lect
import lect_kernel as kernel
from lect import Tensor
from lect.testing import random_tensor

X = random_tensor((37,), "float32", seed=1)


class Demo(lect.Dialect):
    name = "demo"


@Demo.op
def delayed(x: Tensor, *, by: int) -> Tensor:
    return kernel.compute(x.shape, lambda i: x[i - by])


@Demo.op
def looked_up(table: Tensor, keys: Tensor) -> Tensor:
    return kernel.compute(keys.shape, lambda i: table[keys[i]])


@pytest.fixture(params=["fixed", "dynamic"])
def run(request, target):
    def compiled(function, *arrays):
        types = [
            lect.IrContext.instance().foundation.tensor_type(
                [f"n{n}" if request.param == "dynamic" else n for n in a.shape], a.dtype
            )
            for a in arrays
        ]
        return lect.compile(lect.trace(function, *types), target)(*arrays)

    return compiled


def test_frames(run):
    def energy(x):
        frames = x.shape[0] // 5
        return kernel.compute([frames], lambda i: kernel.sum(5, lambda k: x[i * 5 + k] ** 2))

    np.testing.assert_allclose(run(energy, X), (X[:35].reshape(7, 5) ** 2).sum(1), rtol=1e-6)


def test_an_extent_may_depend_on_an_index_and_be_negative(run):
    def lagging_sums(x):
        return kernel.compute(x.shape, lambda i: kernel.sum(i - 20, lambda k: x[k]))

    expected = np.concatenate([np.zeros(21), np.cumsum(X[:16])])
    np.testing.assert_allclose(run(lagging_sums, X), expected, atol=1e-6)


def test_nested_and_several_reductions(run):
    def spread(x):
        rows, columns = x.shape
        return kernel.compute(
            (),
            lambda: (
                kernel.max(rows, lambda i: kernel.sum(columns, lambda j: x[i, j]))
                - kernel.min(x.shape, lambda i, j: x[i, j])
            ),
        )

    x = random_tensor((5, 70), "int32", -100, 100)
    assert run(spread, x) == x.sum(1).max() - x.min()


def test_a_read_that_is_not_picked_may_be_out_of_range(run):
    def difference(x):
        return kernel.compute(x.shape, lambda i: x[i] - np.where(i > 0, x[i - 1], 0))

    np.testing.assert_array_equal(run(difference, X), np.diff(X, prepend=np.float32(0)))


def test_padding(run):
    def shifted(x):
        return kernel.compute([x.shape[0] + 5], lambda i: kernel.padded(np.abs(x), 7)[i - 2])

    np.testing.assert_array_equal(run(shifted, X), np.pad(np.abs(X), (2, 3), constant_values=7))


@pytest.mark.parametrize("by", [1, -1, 10**12])
def test_an_index_out_of_range_names_the_op(run, by):
    with pytest.raises(lect.LectError, match=r"test_formulas.py:\d+: demo.delayed: .*out of range"):
        run(lambda x: np.exp(delayed(x + 1, by=by)), X)


@pytest.mark.parametrize("key", [37, -1, 2**62])
def test_an_index_from_data_is_checked(run, key):
    keys = np.arange(20)
    np.testing.assert_array_equal(run(looked_up, X, keys), X[:20])
    keys[19] = key
    with pytest.raises(lect.LectError, match=r"demo.looked_up: .*an index is out of range"):
        run(looked_up, X, keys)


@pytest.mark.parametrize("size", [37, "n"])
@pytest.mark.parametrize(
    "index",
    [lambda i: i * (2**62 + 1) // (2**62 + 3), lambda i: i * 2**62],
    ids=["proved", "checked"],
)
@pytest.mark.cpu
def test_an_index_that_would_wrap_around_is_refused(size, index):
    x = lect.IrContext.instance().foundation.tensor_type([size], "float32")

    def function(x):  # Whether the element is used depends on the data, so tracing cannot tell.
        return kernel.compute(x.shape, lambda i: np.where(x[i] != 7, x[index(i)], 0))

    with pytest.raises(lect.LectError, match="an index would not fit in 64 bits"):
        lect.compile(lect.trace(function, x), "cpu")(X)


def test_nothing_is_in_range_of_an_empty_tensor(run):
    with pytest.raises(lect.LectError, match="out of range"):
        run(looked_up, X[:0], np.zeros(3, np.int64))


def test_an_index_mixes_with_floats_as_a_python_int_does(run):
    ramp = run(lambda x: kernel.compute(x.shape, lambda i: x[i] * i / x.shape[0]), X)
    assert ramp.dtype == np.float32
    np.testing.assert_allclose(ramp, X * np.arange(37) / 37, rtol=1e-6)


@pytest.mark.parametrize(
    "name",
    ["bfloat16", "float16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"],
)
def test_narrow_floats_convert_as_numpy_does(target, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    every = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    wide = np.random.default_rng(0).integers(0, 2**32, 50_000).astype(np.uint32).view(np.float32)

    def converted(x, to):
        return kernel.compute(x.shape, lambda i: x[i], to)

    convert = lect.jit(converted, target=target)
    with np.errstate(all="ignore"):
        exact = every.astype(np.float32)
        wide = np.concatenate([wide, (exact[1:] + exact[:-1]) / 2])
        expected = wide.astype(dtype).astype(np.float32)
        np.testing.assert_array_equal(convert(every, np.float32), exact)
        np.testing.assert_array_equal(convert(wide, dtype).astype(np.float32), expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x, i: x[i, i], "has 1 indices, not 2"),
        (lambda x, i: x[x[i]], "must be an integer"),
        (lambda x, i: x[i] if x[i] > 0 else 0, "use np.where"),
        (lambda x, i: x[i] + x, "needs one element"),
        (lambda x, i: x[i] & 1, "not defined on f32"),
        (lambda x, i: kernel.sum(x[i], lambda k: k), "must be a size"),
    ],
)
def test_mistakes_in_a_formula_are_explained(formula, message):
    with pytest.raises(lect.LectError, match=message):
        lect.trace(lambda x: kernel.compute(x.shape, lambda i: formula(x, i)), X)


def test_a_formula_in_a_file_is_checked_again(target):
    text = str(lect.trace(lambda x: kernel.compute(x.shape, lambda i: x[i]), X))
    assert '"$0"' in text
    np.testing.assert_array_equal(lect.compile(lect.parse(text), target)(X), X)
    with pytest.raises(lect.LectError, match="out of range"):
        lect.compile(lect.parse(text.replace('"$0"', '"$0 + 1"')), target)(X)


@pytest.mark.parametrize("shape", [(2, 300, 37), (1, 531, 16)])
def test_long_transposes_and_column_sums(run, shape):
    x = random_tensor(shape, "float32")
    np.testing.assert_array_equal(run(lambda x: x.mT * 2, x), x.mT * 2)
    wide = np.ascontiguousarray(np.tile(x.mT, (1, 4, 2)))
    expected = wide.sum(1, dtype=np.float64)
    np.testing.assert_allclose(run(lambda x: x.sum(1), wide), expected, atol=1e-4)


@pytest.mark.parametrize("axes", [(1,), (0,), (2,), (0, 2), None], ids=str)
@pytest.mark.parametrize("shape", [(5, 70, 33), ("a", "b", "c")], ids=["fixed", "free"])
def test_sibling_reductions_are_one_kernel(shape, axes, target):
    def siblings(x):
        return x.sum(axes), x.max(axes, keepdims=True), (x * x).min(axes)

    x = np.random.default_rng(0).integers(-99, 99, (5, 70, 33), np.int32)
    type = lect.IrContext.instance().foundation.tensor_type(shape, x.dtype)
    executable = lect.compile(lect.trace(siblings, type), target)
    for actual, expected in zip(executable(x), siblings(x), strict=True):
        np.testing.assert_array_equal(actual, expected)
    # A GPU may split a long reduction in two, so the count is of those that read the input.
    readers = [step for step in executable.steps if executable.program.inputs["x"] in step.operands]
    assert len(readers) == (target != "reference")


def test_a_size_may_have_any_name(target):
    type = lect.IrContext.instance().foundation.tensor_type(["$0", "$lane4"], "float32")
    program = lect.parse(str(lect.trace(lambda x: x.T[::-1] * 2, type)))
    x = np.arange(15, dtype=np.float32).reshape(3, 5)
    np.testing.assert_array_equal(lect.compile(program, target)(x), x.T[::-1] * 2)
