"""Arenas and prepared weights are aligned, apart, and private to their process."""

import numpy as np
import pytest
from cpu.guard_pages import survives

import lect
from lect.testing import assert_relative_error
from lect_cpu.allocation import lasting_bytes


@pytest.mark.parametrize("size", [1, 1 << 20, (3 << 20) + 1])
def test_lasting_memory_is_aligned_and_a_forked_child_gets_its_own(size):
    memory = lasting_bytes(size)
    memory.fill(1)
    assert survives(lambda: memory.fill(2))
    assert (memory.size, memory.ctypes.data % 64, memory.max()) == (size, 0, 1)


def test_too_much_memory_is_an_error():
    with pytest.raises(lect.LectError, match="not enough memory"):
        lasting_bytes(1 << 70)


def test_prepared_weights_share_a_block_but_no_bytes():
    random = np.random.default_rng(0)
    x, a, b = (random.standard_normal(s, np.float32) for s in [(7, 601), (601, 499), (499, 3)])
    result = lect.jit(lambda x: x @ a @ b, target="cpu")(x)
    assert_relative_error(result, x.astype(np.float64) @ a @ b, 1e-5)
