"""The vector kernels for sorting and searching, against NumPy."""

import numpy as np
import pytest

import lect
import lect_nn_ops as nn

LENGTHS = 1, 9, 64, 65, 200, 1031


def lines(dtype, length):
    """Rows with few ties, with many, and with every special value."""
    random = np.random.default_rng(length)
    if np.dtype(dtype).kind == "f":
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, 1]
        rows = random.standard_normal(length), *(random.choice(special[k:], length) for k in (0, 2))
        return np.array([*rows, np.full(length, -np.inf)], dtype)
    limits = np.iinfo(dtype)
    ends = random.choice(np.array([limits.min, limits.max, 0], dtype), length)
    return np.stack(
        [random.integers(limits.min, limits.max, length, dtype), ends, ends * 0 + limits.min]
    )


def order(x, descending):
    """Stable either way, with NaN as the largest."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, kind="stable")


def compiled(function, dtype, shape, module):
    type = lect.IrContext.instance().foundation.tensor_type(shape, dtype)
    program = lect.trace(function, type)
    context = lect.IrContext.instance()
    chosen = [context.kernels("cpu").candidates(op.name) for op in program]
    assert any(module in str(kernels[0]) for kernels in chosen if kernels)
    return lect.compile(program, "cpu", check_bounds=True)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    "dtype", ["float32", "uint32", pytest.param("float64", marks=pytest.mark.slow)]
)
def test_sorting(dtype, descending):
    def function(x):
        return nn.sort(x, descending=descending), nn.argsort(x, descending=descending)

    executable = compiled(function, dtype, ["m", "n"], "cpu.sorting")
    assert [len(step.ops) for step in executable.steps] == [1, 1]  # The sort gathers nothing.
    for x in (lines(dtype, length) for length in LENGTHS):
        values, indices = executable(x)
        np.testing.assert_array_equal(indices, order(x, descending))
        assert values.tobytes() == np.take_along_axis(x, indices, -1).tobytes()


@pytest.mark.parametrize(("dtype", "length"), [("float16", 21), ("int8", 8), ("int64", 33)])
def test_short_columns(dtype, length):
    x = lines(dtype, length)
    executable = compiled(
        lambda x: (np.sort(x, 0), np.argsort(x, 0)), dtype, x.T.shape, "cpu.sorting"
    )
    values, indices = executable(x.T)
    np.testing.assert_array_equal(indices.T, order(x, False))
    np.testing.assert_array_equal(values.T, np.sort(x))


@pytest.mark.parametrize(
    ("dtype", "k", "largest"), [("float32", 5, True), ("int32", 1, False), ("float32", 40, False)]
)
def test_top_k(dtype, k, largest):
    executable = compiled(
        lambda x: nn.top_k(x, k=k, largest=largest)[1], dtype, ["m", "n"], "cpu.sorting"
    )
    for x in (lines(dtype, length) for length in (k, *LENGTHS[2:])):
        np.testing.assert_array_equal(executable(x), order(x, largest)[:, :k])


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint32"])
def test_searching(dtype):
    executable = compiled(lambda x: (x.argmax(-1), x.argmin(-1)), dtype, ["m", "n"], "cpu.search")
    for x in (lines(dtype, length) for length in LENGTHS):
        np.testing.assert_array_equal(executable(x), [x.argmax(-1), x.argmin(-1)])
