import numpy as np

import lect


def test_conformance(conformance_check):
    conformance_check("c")


def test_matmul_is_the_tuned_kernel_with_its_epilogue():
    x, w = np.ones((24, 64), np.float32), np.ones((64, 48), np.float32)
    executable = lect.compile(lect.trace(lambda x: np.maximum(x @ w - 60, 0), x), "c")
    (step,) = executable.steps
    assert step.target == "c"
    assert "__builtin_elementwise_fma" in step.listings()["C"]
    np.testing.assert_array_equal(executable(x), np.full((24, 48), 4))
