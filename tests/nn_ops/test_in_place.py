"""Scatters and slice updates write into their operand where they may, and only there."""

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import check_op, random_tensor

X, ROWS, AT = random_tensor((6, 40)), random_tensor((2, 40), seed=1), np.int64([[4], [1]])


def put(x, rows=ROWS):
    if isinstance(x, np.ndarray):
        x = x.copy()
        x[[4, 1]] = rows
        return x
    return nn.scatter_nd(x, AT, rows)


def copies(executable):
    callees = [launch.op.attribute("callee") for launch in executable.plan.launches]
    return sum(callee.startswith("copy") for callee in callees)


def compiled(function, *inputs):
    return lect.compile(lect.trace(function, *inputs))


def reads_before(x):
    t = x + x
    row = t[4] * 2
    return put(t) + row


def updates_from_itself(x):
    t = x + x
    return put(t, t[:2] + 1)


def needs_it_again(x):
    t = x + x
    return put(t) - t


def forks(x):
    t = x + x
    return put(t) - put(t, x[:2])


def returns_both(x):
    t = x + x
    return t, put(t)


def fills_a_constant(x):
    return put(lect.constant(X) if isinstance(x, lect.Tensor) else X, x[:2]) + x


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: put(put(x + x), x[2:4]), 0),
        (reads_before, 0),
        (updates_from_itself, 0),
        (put, 1),
        (needs_it_again, 1),
        (forks, 1),
        (returns_both, 1),
        (fills_a_constant, 1),
    ],
)
def test_an_operand_is_copied_only_if_it_is_needed_again(function, count):
    x = X + 1
    executable = compiled(function, x)
    assert copies(executable) == count
    for _ in range(2):
        np.testing.assert_array_equal(executable(x), function(X + 1))
    np.testing.assert_array_equal(x, X + 1)


def test_a_constant_that_is_summed_into_starts_afresh_in_each_call():
    def counts(at):
        return nn.scatter_elements(np.zeros(5, np.int64), at, at * 0 + 1, reduction="add")

    at = np.int64([1, 1, 4])
    executable = compiled(counts, at)
    assert [executable(at).tolist() for _ in range(2)] == [[0, 2, 0, 0, 1]] * 2


@pytest.mark.parametrize(
    ("axis", "start", "dtype"),
    [(0, 2, "float32"), (1, 0, "int8"), (-1, 7, "float16"), (2, 1, "bool")],
)
def test_update_slice(axis, start, dtype):
    def reference(x, update, start, axis):
        x = x.copy()
        np.moveaxis(x, axis, 0)[start : start + update.shape[axis]] = np.moveaxis(update, axis, 0)
        return x

    x, shape = random_tensor((5, 3, 80), dtype), [5, 3, 80]
    shape[axis] = 70 if axis % 3 == 2 else 2
    update = random_tensor(shape, dtype, seed=1)
    check_op(nn.update_slice, x, update, reference=reference, start=start, axis=axis)


def test_a_slice_that_does_not_fit_is_refused_at_the_call():
    tensor = lect.IrContext.instance().foundation.tensor_type
    types = tensor(["n"], "float32"), tensor(["m"], "float32")
    executable = compiled(lambda x, u: nn.update_slice(x, u, start=2), *types)
    assert executable(X[0, :4], ROWS[0, :2]).tolist() == [*X[0, :2], *ROWS[0, :2]]
    with pytest.raises(lect.LectError, match="do not fit"):
        executable(X[0, :4], ROWS[0, :3])


@pytest.mark.cpu
@pytest.mark.parametrize("reduction", ["none", "add"])
def test_threads_apply_repeated_indices_in_order(reduction):
    x, updates = random_tensor((7, 1500)), random_tensor((300, 1500), seed=1)
    at = random_tensor((300, 1), np.int64, 0, 6)

    def scatters(x, at, updates):
        spread = np.broadcast_to(at, updates.shape)
        return (
            nn.scatter_nd(x, at, updates, reduction=reduction),
            nn.scatter_elements(x, spread, updates, reduction=reduction),
            nn.scatter_elements(x.T, spread.T, updates.T, axis=1, reduction=reduction).T,
        )

    expected = x.copy()
    for (row,), update in zip(at, updates, strict=True):
        expected[row] = update + (expected[row] if reduction == "add" else 0)
    executable = lect.compile(lect.trace(scatters, x, at, updates), "cpu", threads=4)
    tied = [launch for launch in executable.plan.launches if launch.op.attribute("tied")]
    assert [launch.code.tasks > 4 for launch in tied] == [True] * 3
    for result in executable(x, at, updates):
        np.testing.assert_array_equal(result, expected)
