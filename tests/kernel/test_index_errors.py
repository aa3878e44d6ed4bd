"""What an index out of range says, in formulas and in checked loop kernels."""

import re
import types

import numpy as np
import pytest

import lect
import lect_kernel as kernel
from lect import Tensor
from lect.testing import CheckError, check_op
from lect_kernel import loops

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def said(index, axis, name, extent, function):
    line = f"{__file__}:{function.__code__.co_firstlineno + 1}"
    return re.escape(f"{index} on axis {axis} of '{name}' (extent {extent}), indexed at {line}")


def pick(table, rows):
    return kernel.compute(rows.shape, lambda i: table[1, rows[i]])


@pytest.mark.parametrize("index", [4, -1, 10**12])
def test_an_index_from_data(target, index):
    rows = np.int64([0, 1, 2, 3] * 5 + [index])
    with pytest.raises(lect.LectError, match=said(index, 1, "table", 4, pick)):
        lect.jit(pick, target=target)(X, rows)


def test_a_free_extent_is_given_as_a_number(target):
    type_of = lect.IrContext.instance().foundation.tensor_type
    program = lect.trace(pick, type_of(["m", "n"], "float32"), type_of(["k"], "int64"))
    with pytest.raises(lect.LectError, match=said(7, 1, "table", 4, pick)):
        lect.compile(program, target)(X, np.int64([7]))


def differences(x):
    return kernel.compute(x.shape, lambda i, j: x[i, j + 1] - x[i, j])


@pytest.mark.parametrize("columns", [4, "n"])
def test_a_certain_error_comes_at_trace_time(columns):
    type = lect.IrContext.instance().foundation.tensor_type([3, columns], "float32")
    with pytest.raises(lect.LectError, match=said(columns, 1, "x", columns, differences)):
        lect.trace(differences, type)


def test_a_read_that_is_discarded_is_no_error(target):
    def shifted(x):
        return kernel.compute(x.shape, lambda i, j: np.where(j < 3, x[i, j + 1], 0))

    np.testing.assert_array_equal(lect.jit(shifted, target=target)(X)[:, :3], X[:, 1:])


def with_loop_kernel(body):
    """An op that doubles a matrix, and a context in which `body` does each of its rows."""

    class Demo(lect.Dialect):
        name = "demo"

    @Demo.op
    def double(x: Tensor) -> Tensor:
        return x * 2

    @lect.traced
    def by_rows(x):
        return loops.launch(lambda y, i: body(x, y, i), x.type, tasks=x.shape[:1], work=x.size)

    plugin = types.ModuleType("demo")
    kernels = [lect.Kernel(double, by_rows)]
    plugin.lect_kernels = lect.hookimpl(
        lambda target: kernels if target == "generic" else [], specname="lect_kernels"
    )
    return double, lect.IrContext([plugin])


def reads_too_far(x, y, i):
    y[i, loops.lanes(4)] = x[i, loops.lanes(4)] * 2 + x[i + 1, 0] * 0


def writes_too_far(x, y, i):
    y[i, loops.lanes(5)] = loops.memory(x).read([i, loops.lanes(5)], loops.first_lanes(4, 5)) * 2


def overruns_scratch(x, y, i):
    (row := loops.scratch([3], np.float32))[loops.lanes(4)] = x[i, loops.lanes(4)]
    y[i, loops.lanes(3)] = row[loops.lanes(3)] * 2


def stays_inside(x, y, i):
    for j, mask in loops.vectors(x.shape[1], 8):
        y.write([i, j], loops.memory(x).read([i, j], mask) * 2, mask)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (reads_too_far, (3, 0, "x", 3)),
        (writes_too_far, (4, 1, "y", 4)),
        (overruns_scratch, (3, 0, "row", 3)),
    ],
)
def test_the_kit_finds_a_bad_index_of_a_loop_kernel(body, message):
    op, ctx = with_loop_kernel(body)
    with pytest.raises(CheckError, match=said(*message, body)):
        check_op(op, X, ctx=ctx)


def test_masked_lanes_are_not_checked():
    op, ctx = with_loop_kernel(stays_inside)
    check_op(op, X, ctx=ctx)


@pytest.mark.parametrize("check_bounds", [False, True])
def test_checks_are_made_only_on_request(check_bounds):
    op, ctx = with_loop_kernel(reads_too_far)
    (step,) = lect.compile(lect.trace(op, X, ctx=ctx), check_bounds=check_bounds).steps
    assert ("kernel.fault" in step.listings()["Kernel IR"]) == check_bounds
