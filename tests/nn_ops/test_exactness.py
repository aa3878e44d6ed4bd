"""Results that users count on to be exact, on whole tensors and in formulas alike."""

import numpy as np
import pytest

import lect
import lect_kernel as kernel


@pytest.fixture(params=["tensors", "formula"])
def run(request, target):
    def compiled(function, *arrays):
        def formula(*tensors):
            return kernel.compute(tensors[0].shape, lambda i: function(*[x[i] for x in tensors]))

        traced = formula if request.param == "formula" else lambda *tensors: function(*tensors)
        return lect.compile(lect.trace(traced, *arrays), target)(*arrays)

    return compiled


@pytest.mark.parametrize(
    ("dtype", "exponents"),
    [("f2", range(5)), ("f4", range(-37, 39)), ("f8", range(-307, 309)), ("i8", range(19))],
)
def test_log10_of_powers_of_ten(run, dtype, exponents):
    x = np.array([float(f"1e{k}") for k in exponents]).astype(dtype)
    assert run(np.log10, x).tolist() == list(exponents)


@pytest.mark.parametrize(("dtype", "most"), [("f4", 6), ("f8", 14)])
def test_log10_counts_the_digits_of_nines(run, dtype, most):
    x = np.array([10**k - 1 for k in range(1, most + 1)], dtype)
    assert np.floor(run(np.log10, x)).tolist() == list(range(most))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_powers_of_two(run, dtype):
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp, limits.maxexp)
    x = np.ldexp(np.ones((), dtype), exponents)
    np.testing.assert_array_equal(run(np.log2, x), exponents)
    np.testing.assert_array_equal(run(np.exp2, exponents.astype(dtype)), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_reciprocals_and_roots_written_as_powers(run, dtype):
    x = np.arange(1, 2000, dtype=dtype)
    np.testing.assert_array_equal(run(lambda x: x**-1, x), 1 / x)
    np.testing.assert_array_equal(run(lambda x: x**0.5, x), np.sqrt(x))
    roots = run(lambda x: x**0.5, np.array([-np.inf, -0.0, -1], dtype))
    np.testing.assert_array_equal(roots, [np.inf, 0, np.nan])  # As C's pow has them.
    assert not np.signbit(roots[1])


def test_the_reciprocal_of_an_integer_is_an_integer(run):
    x = np.int64([1, -1, 2, -5])
    np.testing.assert_array_equal(run(np.reciprocal, x), np.reciprocal(x), strict=True)


@pytest.mark.parametrize("compare", [np.less, np.less_equal, np.greater, np.equal, np.not_equal])
def test_integers_compare_by_value(run, compare):
    signed, unsigned = np.int64([-1, 2**62, 2**62, 5]), np.uint64([2**64 - 1, 2**62 + 1, 2**62, 4])
    for pair in ((signed, unsigned), (unsigned, signed)):
        assert run(compare, *pair).tolist() == compare(*pair).tolist()
    small = np.uint8([0, 44, 255])
    assert run(lambda x: compare(x, 300), small).tolist() == compare(small, 300).tolist()


@pytest.mark.parametrize("dtype", ["i1", "u1", "u4", "u8"])
def test_an_index_does_not_wrap_to_the_type_that_it_is_compared_with(target, dtype):
    x = np.full(600, 100, dtype)
    program = lect.trace(lambda x: kernel.compute(x.shape, lambda i: x[i] < i - 200), x)
    np.testing.assert_array_equal(lect.compile(program, target)(x), np.arange(600) > 300)
