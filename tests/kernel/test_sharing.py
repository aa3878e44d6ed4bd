"""Kernels that differ only in constants share their code, on every target, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import lect
import lect_kernel as kernel
from lect import Tensor
from lect.testing import assert_close, random_tensor

STEPS = 12
X, W = random_tensor((STEPS, 3, 20), seed=1), random_tensor((20, 20), seed=2) / 4


class Steps(lect.Dialect):
    name = "steps"


@Steps.op
def damped(x: Tensor, *, rate: float, start: int) -> Tensor:
    return kernel.compute(x.shape, lambda i, j: x[i, j] * rate + (j + start).astype(np.float32))


@Steps.op
def shifted(x: Tensor, *, by: int, pads: bool) -> Tensor:
    if pads:
        return kernel.compute(x.shape, lambda i, j: kernel.padded(x)[i, j - by])
    return kernel.compute(x.shape, lambda i, j: np.where(x[i, j] != 7, x[i, j - by], 0))


def unrolled(step, steps=STEPS):
    """Each step's result is an output, so that no two steps fuse."""

    def function(x):
        return [step(x, t) for t in range(steps)]

    return function


def recurrent(x):
    h = x[0]
    for t in range(STEPS):
        h = np.tanh(x[t] @ W + h @ W.T * np.float32(1 - t / 100))
    return [h]


@pytest.fixture
def target(request):
    """The reference has no kernels, so this is the CPU unless `--lect-target` names another."""
    return (request.config.getoption("lect_target") or ["cpu"])[0]


def distinct_kernels(executable):
    return len({launch.code.name for launch in executable.plan.launches})


def check(function, target, x=X, expected=None, type=None):
    executable = lect.compile(lect.trace(function, type or x), target)
    for actual, wanted in zip(executable.execute([x]), (expected or function)(x), strict=True):
        assert_close(actual, wanted, rtol=1e-4, atol=1e-5)
    return executable


ONE_KERNEL = {
    "a slice": lambda x, t: np.exp(x[t]),
    "a constant": lambda x, t: x * np.float32(t + 1.5) + 3,
    "both, beside a square": lambda x, t: (x[t] - np.float32(t + 5.5)) ** 2,
    "offsets that run apart": lambda x, t: x[t] - x[STEPS - 1 - t] + x[t, 1],
    "uneven offsets": lambda x, t: x.reshape(-1)[t * t : t * t + 37] + 1,
    "through a reshape": lambda x, t: x.reshape(-1)[60 * t : 60 * t + 60].reshape(3, 20).T + 1,
    "along the lanes": lambda x, t: x[:, :, t : t + 8][..., ::-1] * 2,
    "in a reduction": lambda x, t: (x[t] * np.float32(t + 2)).sum(1),
    "down the columns": lambda x, t: x[t].max(0),
    "stages that share rows": lambda x, t: x[t] - x[t].mean(1, keepdims=True) * np.float32(t + 2),
    "a comparison": lambda x, t: np.where(np.arange(20) < x[t] + np.float32(t + 1), x[t], 0),
}


@pytest.mark.parametrize("step", ONE_KERNEL.values(), ids=ONE_KERNEL)
def test_steps_share_one_kernel(step, target):
    assert distinct_kernels(check(unrolled(step), target)) == 1


def test_a_recurrence_compiles_a_handful_of_kernels(target):
    executable = check(recurrent, target)
    assert len(executable.plan.launches) >= 2 * STEPS
    assert distinct_kernels(executable) <= 7


def test_free_sizes(target):
    type = lect.IrContext.instance().foundation.tensor_type([STEPS, "n", "m"], "float32")
    function = unrolled(lambda x, t: x[t] * np.float32(t + 2))
    assert distinct_kernels(check(function, target, type=type)) == 1


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float16, ml_dtypes.bfloat16, np.float64])
def test_constants_of_other_types(dtype, target):
    function = unrolled(lambda x, t: np.maximum(x, np.asarray(t - 6, dtype)))
    assert distinct_kernels(check(function, target, (X * 5).astype(dtype))) == 1


def test_the_literals_and_indices_of_a_formula(target):
    function = unrolled(lambda x, t: damped(x, rate=t + 0.5, start=-3 * t - 1))
    expected = unrolled(lambda x, t: x * (t + 0.5) + np.arange(20, dtype="f") - 3 * t - 1)
    assert distinct_kernels(check(function, target, X[0], expected)) == 1


def test_offsets_at_the_ends_of_int64(target):
    starts = [(-1) ** t * (2**63 - 100 - t) for t in range(STEPS)]
    function = unrolled(lambda x, t: damped(x, rate=2.0, start=starts[t]))
    check(function, target, X[0], unrolled(lambda x, t: x * 2 + np.float32(starts[t])))


def test_padding_follows_the_offset(target):
    function = unrolled(lambda x, t: shifted(x, by=t + 1, pads=True))
    expected = unrolled(lambda x, t: np.pad(x, [(0, 0), (t + 1, 0)])[:, :20])
    assert distinct_kernels(check(function, target, X[0], expected)) == 1


def test_an_offset_out_of_range_is_still_an_error(target):
    function = unrolled(lambda x, t: shifted(x, by=t + 1, pads=False))
    executable = lect.compile(lect.trace(function, X[0]), target)
    assert distinct_kernels(executable) == 1
    with pytest.raises(lect.LectError, match="out of range"):
        executable.execute([X[0]])


def test_small_powers_stay_exact(target):
    x, function = abs(X) + 1, unrolled(lambda x, t: x ** np.float32(t + 2))
    outputs = check(function, target, x).execute([x])
    np.testing.assert_array_equal(outputs[1], x * x * x)


def test_only_what_differs_among_many_copies_is_an_operand(target):
    def operands(steps):
        function = unrolled(lambda x, t: x[t] * np.float32(1.5) + x[0, 1], steps)
        return {len(launch.inputs) for launch in check(function, target).plan.launches[1:]}

    assert operands(7) == {1}
    assert operands(STEPS) == {2}


def test_each_stage_parses_back_and_verifies(target):
    program = lect.trace(recurrent, X)
    for stage in ["canonicalize,optimize", "lower", "fuse", "schedule", "bufferize"]:
        lect.apply_passes(program, stage, target=target)
        text = program.to_text(weights=True)
        program = lect.parse(text)
        program.verify()
        assert program.to_text(weights=True) == text
    assert "kernel.bind" in text
