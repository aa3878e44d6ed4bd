"""Which kernels LLVM optimises."""

import pytest

import lect
from lect.testing import assert_close, random_tensor
from lect_cpu import jit
from lect_kernel import cache


@pytest.mark.parametrize(("side", "is_optimised"), [(48, False), (1024, True)])
def test_only_the_small_kernels_of_a_setup_go_unoptimised(side, is_optimised, monkeypatch):
    modes, compile_object = {}, jit.compile_object

    def recording(source, processor, optimizes=True):
        modes[source] = optimizes
        return compile_object(source, processor, optimizes)

    monkeypatch.setattr(cache, "_read", lambda entry: None)
    monkeypatch.setattr(jit, "compile_object", recording)
    x, weights = random_tensor((20, side), seed=1), random_tensor((side, side), seed=2)
    executable = lect.compile(lect.trace(lambda x: x @ weights, x), "cpu")
    assert_close(executable(x), x @ weights, rtol=1e-4, atol=1e-3)
    found = {
        segment.is_setup: {modes[executable.backend.source(x.code)] for x in segment.launches}
        for segment in executable.plan.segments.values()
    }
    assert found == {True: {is_optimised}, False: {True}}
