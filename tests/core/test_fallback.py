"""Targets that take only some ops, and the conformance suite."""

import pickle
import types

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import CheckError, check_target, random_tensor


def context(kernels, *others, **attributes):
    """With the target `own`, which has `kernels`."""
    plugin = types.ModuleType("own_target")
    target = type("Own", (attributes.pop("base", lect.Target),), {"name": "own", **attributes})
    plugin.lect_targets = lect.hookimpl(lambda: [target(), *others], specname="lect_targets")
    plugin.lect_kernels = lect.hookimpl(
        lambda target: kernels if target == "own" else [], specname="lect_kernels"
    )
    return lect.IrContext([plugin])


def counted(op, function):
    calls = []
    return lect.Kernel(op, lambda *x: calls.append(x) or function(*x)), calls


def free(ctx, *shape):
    return ctx.foundation.tensor_type(shape, np.float32)


def test_steps_say_what_ran_where():
    kernel, calls = counted(nn.matmul, np.matmul)
    ctx, w = context([kernel], fallback="cpu"), random_tensor((5, 5))
    program = lect.trace(lambda x: np.tanh(x @ w) @ w + x, free(ctx, "n", 5), ctx=ctx)
    executable, x = lect.compile(program, "own"), random_tensor((3, 5))
    np.testing.assert_allclose(executable(x), np.tanh(x @ w) @ w + x, atol=1e-5)
    assert len(calls) == 2
    steps = executable.steps
    ran = [(step.target, *[op.name for op in step.ops]) for step in steps]
    assert ran == [
        ("own", "nn.matmul"),
        ("cpu", "nn.tanh"),
        ("own", "nn.matmul"),
        ("cpu", "nn.add"),
    ]
    executable.program.verify()
    assert {op for step in steps for op in step.ops} <= set(executable.program)
    assert steps[1].operands == steps[0].results
    costs = executable.profile([x])
    assert list(costs) == steps
    assert all(cost.runs == 1 for cost in costs.values())


def test_sizes_cross_between_the_parts():
    kernel, calls = counted(nn.negative, np.negative)
    ctx = context([kernel], fallback="cpu")

    def function(x):
        picked = -np.concatenate([x, x])[np.concatenate([x, x]) > 0]
        total = -picked.sum()
        return np.broadcast_to(total, picked.shape), np.broadcast_to(total, x.shape)

    executable = lect.compile(lect.trace(function, free(ctx, "n"), ctx=ctx), "own")
    for x in np.float32([1, -2, 3]), np.float32([-1]):
        for actual, expected in zip(executable(x), function(x), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    assert calls


def test_a_target_with_a_fallback_conforms():
    kernels = [lect.Kernel(nn.matmul, np.matmul), lect.Kernel(nn.add, np.add)]
    check_target("own", ctx=context(kernels, fallback="reference"))


def test_a_wrong_kernel_fails_the_suite_by_name():
    ctx = context([lect.Kernel(nn.maximum, np.fmax)], fallback="reference")
    with pytest.raises(
        CheckError, match=r"fails 1 of \d+ conformance checks(?s:.*)float_arithmetic"
    ):
        check_target("own", ctx=ctx)


def test_each_target_conforms(target, conformance_check):
    conformance_check(target)


def test_fallbacks_must_end():
    other = type("Other", (lect.Target,), {"name": "other", "fallback": "own"})()
    ctx = context([], other, fallback="other")
    with pytest.raises(lect.LectError, match="cycle: own -> other -> own"):
        lect.compile(lect.trace(np.tanh, free(ctx, 2), ctx=ctx), "own")


def test_a_target_that_delegates_is_told_that_its_kernels_are_not_used():
    def compile(self, program, options):
        return program.ir_context.find_target("cpu").compile(program, options)

    ctx = context([lect.Kernel(nn.tanh, np.tanh)], compile=compile)
    lect.compile(lect.trace(np.exp, free(ctx, 2), ctx=ctx), "own")
    with pytest.warns(lect.PluginWarning, match="kernels for nn.tanh.*fallback = 'cpu'"):
        lect.compile(lect.trace(np.tanh, free(ctx, 2), ctx=ctx), "own")


def test_a_subclass_of_the_cpu_target_uses_its_own_kernels():
    kernel, calls = counted(nn.tanh, np.tanh)
    ctx = context([kernel], base=type(lect.IrContext.instance().find_target("cpu")))
    lect.compile(lect.trace(np.tanh, free(ctx, 2), ctx=ctx), "own")(np.float32([0, 1]))
    assert len(calls) == 1


def test_a_pickle_keeps_its_bounds_checks():
    x = np.ones((9, 9), np.float32)
    checked = lect.compile(lect.trace(np.matmul, x, x), check_bounds=True)
    assert pickle.loads(pickle.dumps(checked)).backend.machine.check_bounds
