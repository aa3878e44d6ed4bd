"""The pass `fold-value-ranges`, against NumPy."""

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import run_and_check

BYTES = np.uint8([0, 1, 127, 128, 255])
GUARDS = {"nn.less", "nn.greater_equal", "nn.minimum", "nn.maximum", "nn.remainder", "nn.select"}


def guards_left(function, *inputs):
    program = lect.trace(function, *inputs)
    lect.apply_passes(program, "optimize,canonicalize")
    return sorted(op.name for op in program.walk() if op.name in GUARDS)


def wide(x):
    return x.astype(np.int32)


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: np.where(wide(x) < 0, wide(x) + 256, wide(x)), []),
        (lambda x: np.maximum(np.minimum(wide(x) * 2, 510), 0) % 511, []),
        (lambda x: wide(x) % 7 - 3 >= -3, []),
        (lambda x: np.argsort(x) % 5, []),
        (lambda x: np.argsort(x) % 4, ["nn.remainder"]),
        (lambda x: np.minimum(wide(x) * 2, 509), ["nn.minimum"]),
        (lambda x: (wide(x) - 1) % 256, ["nn.remainder"]),
        (lambda x: wide(x) * -1 < 0, ["nn.less"]),
        (lambda x: x + 1 >= 1, ["nn.greater_equal"]),  # It wraps around.
        (lambda x: x.astype(np.int8) < 0, ["nn.less"]),
        (lambda x: (x.astype(np.float32) - 2).astype(np.int32) < 0, ["nn.less"]),
        (lambda x: np.maximum(wide(x)[:1], np.int32([-1, -2])), ["nn.maximum"]),  # It broadcasts.
    ],
)
def test_only_what_is_decided_goes(function, left):
    assert guards_left(function, BYTES) == left
    run_and_check(function, BYTES, passes=["optimize"], target="reference", reference=function)


@pytest.mark.parametrize(("step", "left"), [(lambda s: (s + 1) % 9, 1), (lambda s: s + 1, 0)])
def test_ranges_pass_through_a_loop(step, left):
    def function(count):
        start = lect.constant(np.int8(0))
        body = lect.trace_region(lambda i, s: (np.True_, step(s)), count, start)
        return nn.loop(count, np.True_, start, body=body)[0] < 0

    assert guards_left(function, np.int64(200)) == (["nn.remainder"] if left else ["nn.less"])
    run_and_check(function, np.int64(200), passes=["optimize"], target="reference")
