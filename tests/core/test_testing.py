"""The test kit: it passes what is right, and finds each kind of fault that it looks for."""

import ml_dtypes
import numpy as np
import pytest

import lect
from lect import Tensor, testing
from lect.testing import CheckError


class Toy(lect.Dialect):
    name = "toy"


@Toy.op
def clamp(x: Tensor, *, low: float = 0.0) -> lect.Type:
    return x.type


@Toy.op
def total(xs: list[Tensor], extra: Tensor | None = None) -> lect.Type:
    return xs[0].type


def right(x, low):
    return np.maximum(x, x.dtype.type(low))


def context(kernel=right):
    """A context with a second target, on which `kernel` computes `clamp`."""

    class Second(lect.Target):
        name, priority, optimizes = "second", 1, False

        def compile(self, program, options):
            return Executable(program)

    class Executable(lect.Executable):
        def __init__(self, program):
            super().__init__(program)
            self.keywords = clamp.keywords(program[0])

        def execute(self, inputs):
            return [np.asarray(kernel(*self.accept(inputs)[0], **self.keywords))]

    class Plugin:
        @lect.hookimpl
        def lect_dialects(self):
            return [Toy]

        @lect.hookimpl
        def lect_targets(self):
            return [Second()]

        @lect.hookimpl
        def lect_kernels(self, target):
            return [lect.Kernel(clamp, right), lect.Kernel(total, lambda xs, extra: sum(xs))]

    return lect.IrContext(["builtin", Plugin()], autoload=False)


X = testing.random_tensor((4, 8))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", ml_dtypes.bfloat16, "int8"])
def test_check_op_passes_a_right_kernel(dtype):
    x = testing.random_tensor((4, 8), dtype)
    testing.check_op(clamp, x, low=1.0, reference=lambda x, low: x.clip(low), ctx=context())


def test_check_op_takes_lists_types_and_none():
    ctx = context()
    operands = [X, ctx.foundation.tensor_type((4, 8), "float32")]
    testing.check_op(
        total, operands, None, reference=lambda xs, _: xs[0] + xs[1], target="reference", ctx=ctx
    )


def refuses_empty(x, low):
    if not x.size:
        raise lect.LectError("no elements")
    return right(x, low)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x, low: right(x, low) * np.float32(1.001), "the examples"),
        (lambda x, low: np.fmax(x, np.float32(low)), "special values.*0.0 where nan"),
        (lambda x, low: right(x, low) * (x.shape[-1] % 4 == 0), "random values"),
        (lambda x, low: right(x, low).T, "shape"),
        (refuses_empty, r"\[0, 8\].*only one of them fails: no elements"),
    ],
)
def test_check_op_finds_a_wrong_kernel(kernel, message):
    with pytest.raises(CheckError, match=f"toy.clamp.*{message}"):
        testing.check_op(clamp, X, ctx=context(kernel))


def test_check_op_finds_a_reference_that_differs_from_the_formula():
    with pytest.raises(CheckError, match="the reference against the formula"):
        testing.check_op(clamp, X, reference=np.abs, ctx=context())


def test_check_op_does_not_excuse_examples_that_every_target_refuses():
    with pytest.raises(lect.LectError, match="kernel raised"):
        testing.check_op(total, [X, X.T], target="reference", ctx=context())


def test_run_and_check_reports_how_many_differ_and_the_worst():
    ctx = context(lambda x, low: right(x, low) + np.float32([0, 0.5, 2]))
    with pytest.raises(CheckError, match=r"2 of 3 elements differ.* at \[2\], is 2.0 where 0.0"):
        testing.run_and_check(clamp, (3,), high=0, ctx=ctx)


def test_run_and_check_applies_passes_and_fetches():
    def build(x):
        clamp(x, low=0.5).named("inner")
        return clamp(x)

    outputs = testing.run_and_check(
        build, (5,), fetch=["inner"], passes=["dce"], reference=lambda x: x.clip(0.5), ctx=context()
    )
    assert list(outputs) == ["inner"]


def test_the_shapes_alone_can_be_checked():
    ctx = context(lambda x, low: x * 0)
    testing.run_and_check_shapes(clamp, (2, 3), shapes=[(2, 3)], ctx=ctx)
    with pytest.raises(CheckError, match=r"\[2, 3\], not \[3, 2\]"):
        testing.run_and_check_shapes(clamp, (2, 3), shapes=[(3, 2)], ctx=ctx)


def test_random_tensors_are_seeded_and_reach_both_bounds():
    assert np.array_equal(X, testing.random_tensor((4, 8)))
    assert not np.array_equal(X, testing.random_tensor((4, 8), seed=1))
    assert set(testing.random_tensor(200, "int32", -1, 2)) == {-1, 0, 1, 2}
    assert set(testing.random_tensor(200, "uint64", 2**64 - 2, 2**64 - 1)) == {2**64 - 2, 2**64 - 1}
    assert set(testing.random_tensor(200, bool).view(np.uint8)) == {0, 1}
    assert testing.random_tensor((), "float16").shape == ()
    with pytest.raises(lect.LectError, match="int8"):
        testing.random_tensor(3, "int8", 0, 1000)


def test_copies_check_the_count_and_share_nothing(target):
    values = np.array([True, False, True, True, False, False])
    tensor = testing.copy_to_target(values, (2, 3), target)
    expected, values[:] = values.copy(), False
    assert testing.copy_from_target(tensor, target=target).tobytes() == expected.tobytes()
    assert np.array_equal(testing.copy_from_target(tensor, values, target), expected)
    with pytest.raises(lect.InputError, match="6 elements"):
        testing.copy_to_target(values, (2, 2), target)
    with pytest.raises(lect.InputError, match="6 elements"):
        testing.copy_from_target(tensor, np.empty(5, bool), target)


def test_rounding_to_a_precision_agrees_with_the_narrow_types(precision):
    bits = np.random.default_rng(0).integers(0, 2**32, 100_000, np.uint32)
    values = np.concatenate([bits, bits & 0xFFFF8000]).view(np.float32)  # The second half has ties.
    narrow = {"full": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}[precision]
    with np.errstate(all="ignore"):
        expected = values.astype(narrow).astype(np.float32)
    testing.assert_close(testing.round_to_precision(values, precision), expected, rtol=0, atol=0)


def test_relative_error_is_taken_from_the_largest_value_and_fails_on_nan():
    assert testing.relative_error([1, -8], [0, -8]) == 0.125
    testing.assert_relative_error([1.0, np.inf, -8.0], [0.0, np.inf, -8.0], 0.125)
    with pytest.raises(CheckError, match=r"0\.125"):
        testing.assert_relative_error([1, -8], [0, -8], 0.1)
    with pytest.raises(CheckError, match="NaN"):
        testing.assert_relative_error([np.nan, 1], [np.nan, 1], 1)


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance"),
    [(2**62 + 1, 2**62, 0.1), (1e300, np.inf, 0.1), (1.0, np.nan, 0.1), (-0.0, 0.0, 0)],
)
def test_what_no_tolerance_excuses(actual, expected, tolerance):
    with pytest.raises(CheckError):
        testing.assert_close(actual, expected, rtol=tolerance, atol=0)


def test_the_pytest_plugin_covers_every_target_and_precision(pytester):
    pytester.makepyfile("""
        import pytest
        def test_all(target, precision): pass
        @pytest.mark.parametrize("target", ["mine"])
        def test_own(target): assert target == "mine"
    """)
    pytester.runpytest().assert_outcomes(passed=3 * len(testing.available_targets()) + 1)
    pytester.runpytest("--lect-target=reference").assert_outcomes(passed=4)
