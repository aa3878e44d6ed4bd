"""Lazy variables."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lect
import lect_nn_ops as nn
from lect import expr
from lect.testing import assert_relative_error, random_tensor


@pytest.fixture
def compilations(monkeypatch):
    """The options of each compilation that lazy variables ask for."""
    calls = []

    def compile(program, *options):
        calls.append(options)
        return lect.compile(program, *options)

    monkeypatch.setattr("lect.expr.graph.compile", compile)
    return calls


def written(array, **options):
    variable = expr.input(array.shape, array.dtype, **options)
    variable.set(array)
    return variable


def test_nothing_is_computed_until_it_is_read(compilations, target):
    x = expr.input((2, 3, 4, 5), "float32", layout="NCHW", target=target)
    c = expr.input((1,), "int32")
    y = nn.select(c, x, 0.0)
    assert (y.info, y.info.size) == (expr.Info((2, 3, 4, 5), np.float32, "NCHW"), 120)
    assert not compilations
    with x.write() as array:
        array[...] = 1
    c.set([1])
    first = y.read()
    assert y.read() is first
    c.set([0])
    assert_array_equal(y.read(), np.zeros((2, 3, 4, 5)))
    assert_array_equal(first, np.ones((2, 3, 4, 5)))
    assert compilations == [(target, "full", None)]


def test_a_write_makes_exactly_the_dependants_stale():
    a, b = (written(np.float32([k]), target="reference") for k in (1, 2))
    left, right = a + 1, b + 1
    both = left * right
    assert [v.read()[0] for v in (left, right, both)] == [2, 3, 6]
    a.set([4])
    assert [v.is_stale for v in (a, b, left, right, both)] == [False, False, True, False, True]
    assert both.read()[0] == 15


def test_variables_answer_like_traced_tensors():
    def function(x, w):
        hidden = np.tanh(np.float32([1, 2, 3]) * x @ w.T) ** 2
        return np.where(hidden > 0.5, -hidden, 1)[::-1, None].sum(axis=-1), np.concatenate([x, w])

    x, w = random_tensor((2, 3)), random_tensor((4, 3), seed=1)
    for lazy, expected in zip(function(written(x), written(w)), function(x, w), strict=True):
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert_allclose(np.asarray(lazy), expected, rtol=1e-5)
    assert float(written(x).max()) == x.max()


def test_the_results_of_one_op_are_computed_together(compilations):
    values, indices = nn.top_k(written(np.float32([3, 9, 5])), k=2)
    assert (values.read().tolist(), indices.read().tolist()) == ([9, 5], [1, 2])
    assert len(compilations) == 1


def test_a_shape_that_depends_on_data_is_computed():
    x = written(np.int32([0, 7, 0, 7]), target="reference")
    found = nn.nonzero(x) + 1
    assert (found.info.shape, found.read().tolist()) == ((1, 2), [[2, 4]])
    x.set([1, 1, 1, 0])
    assert found.info.shape == (1, 3)


def test_arrays_are_copied_in_and_lent_read_only():
    mine = np.float32([1, 2])
    x = written(mine, target="reference")
    y, before = x + mine, x.read()
    mine[:] = 0
    with x.write() as lent:
        lent *= 10
    assert (y.read().tolist(), before.tolist()) == ([11, 22], [1, 2])
    assert not any(array.flags.writeable for array in (lent, before, y.read()))


def test_resize_reaches_the_dependants():
    x, w = expr.input((2, 3), name="x"), expr.constant(np.ones((3, 4), np.float32))
    y = nn.relu(x @ w)
    x.set(np.ones((2, 3), np.float32))
    assert y.read().shape == (2, 4)
    x.resize((5, 3))
    assert y.info.shape == (5, 4)
    with pytest.raises(lect.InputError, match="'x' has not been written"):
        y.read()
    x.resize((5, 7))
    with pytest.raises(lect.LectError, match=r"test_expr\.py.*cannot multiply"):
        y.read()
    x.resize((1, 3))
    x.set([[1, 2, 3]])
    assert y.read().tolist() == [[6] * 4]


def test_a_fixed_variable_forgets_its_inputs():
    x = written(np.float32([1, 2]))
    doubled = x * 2
    total = doubled + x
    assert total.read().tolist() == [3, 6]
    doubled.fix()
    x.set([10, 20])
    assert not doubled.is_stale
    assert total.read().tolist() == [12, 24]
    with pytest.raises(lect.LectError, match="cannot write to the constant"):
        doubled.set([0, 0])


def test_fixing_one_result_leaves_the_other_live():
    x = written(np.float32([3, 9, 5]), target="reference")
    values, indices = nn.top_k(x, k=1)
    values.fix()
    x.set([0, 0, 1])
    assert (values.read().tolist(), indices.read().tolist()) == ([9], [2])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: (x + 1).read(), "the input 'x' has not been written"),
        (lambda x: (expr.input((2,)) + 1).read(), r"the input made at .*test_expr\.py:\d+ has not"),
        (lambda x: (x + 1).named("y").set([1, 2]), "cannot write to the computed variable 'y'"),
        (lambda x: (x + 1).named("y").resize((3,)), "cannot resize the computed variable 'y'"),
        (lambda x: x.set([1, 2, 3]), r"'x' needs an array of shape \[2\], not \[3\]"),
        (lambda x: x.set(np.int64([1, 2])), "'x' holds int8, not int64"),
        (lambda x: x.set([1.5, 2]), "'x' holds int8, not float64"),
        (lambda x: x.set([1, 300]), "'x'.*300"),
        (lambda x: x + expr.input((3,), "int8"), "cannot broadcast"),
        (lambda x: x + expr.input((2,), threads=2), "threads=1 and 2"),
        (lambda x: x + expr.input((2,), ctx=lect.IrContext()), "ctx="),
        (lambda x: lect.trace(lambda t: t + x, np.int8(1)), "cannot be used in a traced function"),
        (lambda x: x.to_layout("NC4HW4"), "needs a batch and channels"),
        (lambda x: expr.input((2, 2), layout="CHWN"), "layout must be one of"),
        (lambda x: expr.input((2.0,)), "sequence of integers"),
        (lambda x: expr.input((-1,)), "-1"),
        (lambda x: expr.input((2,), "float33"), "float33"),
        (lambda x: expr.input((2,), precision="half"), "precision"),
        (lambda x: expr.input((2,), target="abacus"), "abacus"),
    ],
)
def test_mistakes_are_named(mistake, message):
    x = expr.input((2,), "int8", name="x", threads=1)
    with pytest.raises(lect.LectError, match=message):
        mistake(x)
    assert x.is_stale


def test_precision_reaches_the_compiler(compilations, precision):
    a, b = random_tensor((8, 40)), random_tensor((40, 8), seed=1)
    product = written(a, precision=precision, threads=1) @ b
    bound = 1e-6 if precision == "full" else 1e-2
    assert_relative_error(product.read(), a.astype(float) @ b, bound)
    assert (product.dtype, compilations) == (np.float32, [(None, precision, 1)])


def test_long_chains_need_no_recursion():
    y = x = written(np.int32([0]), target="reference")
    for _ in range(1100):
        y = nn.invert(y)
    x.resize((2,))
    x.set([1, 2])
    assert y.read().tolist() == [1, 2]


def test_an_input_does_not_keep_its_dependants_alive():
    x = written(np.float32([1]), target="reference")
    result = weakref.ref((x + 1).read())
    gc.collect()
    assert result() is None


def test_layouts(target):
    image = random_tensor((2, 6, 3, 5))
    blocked = np.zeros((2, 2, 3, 5, 4), np.float32)
    for channel in range(6):
        blocked[:, channel // 4, :, :, channel % 4] = image[:, channel]
    x = expr.input(image.shape, layout="NC4HW4", target=target)
    assert (x.info.shape, x.info.array_shape, x.info.size) == (image.shape, blocked.shape, 240)
    x.set(np.where(blocked == 0, np.nan, blocked))  # Padding is never read.
    shifted = x + 1
    assert shifted.info.layout == "NC4HW4"
    assert_array_equal(shifted.read(), np.where(blocked == 0, 0, blocked + 1))
    assert_allclose(x.sum().read(), image.sum(), rtol=1e-4)
    last = nn.convert_layout(x, to="NHWC")
    assert (last.info.layout, last.info.shape) == ("NHWC", (2, 3, 5, 6))
    assert_array_equal(last.read(), image.transpose(0, 2, 3, 1))
    assert_array_equal(last.to_layout("NC4HW4").read(), blocked)
    assert_array_equal(expr.constant(image, layout="NC4HW4").to_layout("NCHW").read(), image)
    with pytest.raises(lect.LectError, match="has source='NHWC', not 'NCHW'"):
        nn.convert_layout(last, source="NCHW", to="NC4HW4")
