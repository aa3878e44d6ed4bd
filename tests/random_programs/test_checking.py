"""The check itself: that it finds small faults, that it shrinks, and what the programs cover."""

import contextlib

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import CheckError
from random_programs import Case, Tally, check, generate, shrink
from random_programs.bounds import enclose
from random_programs.checking import compare

X = np.float32([[0.3, -0.0, 1.7, 2.9], [5.1, -4.2, 0.0, 1e-3], [np.nan, np.inf, -np.inf, 1]])


@pytest.mark.parametrize(
    ("function", "faulty"),
    [
        (lambda x: x + 0, lambda x: x),
        (lambda x: x * 0, np.zeros_like),
        (nn.relu, lambda x: np.fmax(x, 0)),
        (lambda x: x.T, lambda x: np.nextafter(x.T, 0)),
        (lambda x: x.astype(np.float16).astype(np.float32), lambda x: x),
        (np.exp, lambda x: np.exp(x) * np.float32(1 + 1e-6)),
        (lambda x: x[:2].sum(axis=1), lambda x: x[:2, :-1].sum(axis=1)),
        (lambda x: x[:2] @ x[:2].T, lambda x: x[:2] @ x[:2].T * np.float32(1 + 2e-6)),
        (lambda x: nn.softmax(x[:2]), lambda x: nn.softmax(x[:2]) * np.float32(1 + 1e-5)),
    ],
)
def test_a_small_fault_is_outside_the_bounds(function, faulty):
    program = lect.trace(lambda x: function(x), X)
    balls = enclose(program, [X])
    compare({"y": lect.compile(program, "reference")(X)}, balls)
    with pytest.raises(CheckError, match="elements are wrong"):
        compare({"y": faulty(X)}, balls)


@pytest.mark.parametrize("function", [np.sum, lambda x: np.cumsum(x)[-1]])
def test_a_long_sum_in_one_f32_accumulator_is_outside_the_bounds(function):
    x = np.full(8000, 0.9, np.float32)
    balls = enclose(lect.trace(lambda x: function(x), x), [x])
    compare({"y": np.asarray(x.sum())}, balls)
    with pytest.raises(CheckError, match="elements are wrong"):
        compare({"y": np.asarray(np.cumsum(x)[-1])}, balls)


def test_a_failing_program_shrinks_to_the_op_at_fault():
    program = lect.trace(lambda x: (np.exp(np.sin(x * 2) + x).sum(), -x), X)
    small = shrink(Case(0, program, [[X]]), lambda case: "nn.sin" in str(case.program))
    assert [op.name for op in small.program] == ["nn.sin"]
    np.testing.assert_array_equal(small.runs[0][-1], X * 2)


def test_a_seed_always_gives_the_same_case():
    first, second = generate(7), generate(7)
    assert str(first) == str(second)
    assert [x.tobytes() for x in first.runs[0]] == [x.tobytes() for x in second.runs[0]]


@pytest.mark.slow
def test_the_programs_are_varied_and_few_elements_are_left_free():
    cases, shares = [generate(seed) for seed in range(200)], []
    for case in cases:  # Each counts alike, as a few have most of the elements.
        check(case, "reference", tally=(tally := Tally()))
        shares.append(tally.free / max(tally.free + tally.exact + tally.bounded, 1))
    assert np.mean(shares) < 0.09
    assert len({op.name for case in cases for op in case.program}) > 80
    arrays = [x for case in cases for run in case.runs for x in run]
    assert len({x.dtype for x in arrays}) == 13
    assert {0, 1, 33} <= {extent for x in arrays for extent in x.shape}
    assert any(np.isnan(x).any() for x in arrays)


def test_most_runs_with_control_flow_have_bounds():
    cases, bounded = [generate(seed, with_control_flow=True) for seed in range(4000, 4020)], 0
    for case in cases:
        with contextlib.suppress(lect.LectError):
            bounded += bool(enclose(case.program, case.runs[0]))
    assert bounded >= 15
    assert {"nn.if", "nn.loop", "nn.nonzero"} <= {op.name for c in cases for op in c.program.walk()}


def test_sizes_that_an_op_refuses_are_refused():
    any_length = lect.IrContext.instance().foundation.tensor_type([lect.sizes.symbol("n")], "f4")
    program = lect.trace(lambda x: nn.pad(x, pads=[-1, 1], mode="edge"), any_length)
    with pytest.raises(lect.LectError, match="cannot edge-pad an empty axis"):
        enclose(program, [np.float32([])])
