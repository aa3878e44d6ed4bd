"""Finding the first op that differs from the reference, and the first NaN."""

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import first_difference, first_non_finite

X = np.float32([3, -2])


class Faulty(lect.Dialect):
    name = "faulty"


@Faulty.op
def halve(x: lect.Tensor) -> lect.Tensor:
    return x / 2


@Faulty.rewrite(halve)
def wrongly(op):
    return lect.Tensor(op.operands[0]) / 3


@pytest.fixture(scope="module")
def ctx():
    return lect.IrContext()


@pytest.mark.parametrize("wrong", [(0,), (5,), (2, 4)])
def test_the_first_wrong_op_is_named(ctx, wrong):
    def chain(x):
        side = np.cos(x)
        for at in range(6):
            x = (halve(x) if at in wrong else np.sin(x)).named(f"x{at}")
        return x + side

    finding = first_difference(lect.trace(chain, X, ctx=ctx), {"x": X}, target="cpu")
    assert finding.op.result.names == (f"x{wrong[0]}",)
    assert "test_debugging.py" in str(finding) and "2 of 2 elements differ" in str(finding)


def test_no_difference_within_the_tolerance(ctx):
    program = lect.trace(halve, X, ctx=ctx)
    assert first_difference(program, [X], target="cpu", tolerance=0.5) is None
    assert first_difference(lect.trace(lambda x: x, X), [X]) is None


def test_a_fault_in_a_loop_is_laid_to_the_loop(ctx):
    def function(x):
        y, count = np.sin(x), lect.constant(np.int64(2))
        body = lect.trace_region(lambda i, s: (np.True_, halve(s) + y), count, x)
        return -nn.loop(count, np.True_, x, body=body)[0]

    assert first_difference(lect.trace(function, X, ctx=ctx), [X]).op.name == "nn.loop"


MASK = np.float32([0, -np.inf])


@pytest.mark.parametrize(
    ("function", "name", "message"),
    [
        (lambda x: np.sin(np.log(x + 1)), "nn.log", "nan at [1]"),
        (lambda x: np.tanh(np.exp(x * 40)), "nn.exp", "range from -80.0 to 120.0"),
        (lambda x: (x * 1e5).astype(np.float16).sum(), "nn.cast", "2 of 2"),
        (lambda x: np.sin(x + MASK), "nn.sin", "nan at [1]"),
        (lambda x: -(np.sin(x) + MASK), "nn.add", "-inf at [1]"),
        (lambda x: -x * np.float32([np.nan, 1]), "nn.multiply", "a constant that it takes"),
        (lambda x: nn.softmax(x + MASK), None, None),
        (lambda x: np.argmax(x), None, None),
    ],
)
def test_the_first_nan_or_infinity(function, name, message, target):
    finding = first_non_finite(lect.trace(function, X), [X], target=target)
    assert (finding and finding.op.name) == name
    assert not name or message in finding.message


def test_a_long_program_is_searched_in_parts():
    def chain(x):
        for _ in range(300):
            x = -x
        return np.sqrt(x)

    assert first_non_finite(lect.trace(chain, X), [X], target="reference").op.name == "nn.sqrt"


def test_wrong_inputs_are_refused():
    with pytest.raises(lect.InputError):
        first_difference(lect.trace(np.sin, X), {"y": X})
