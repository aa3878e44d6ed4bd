"""Sizes in native code, against Python's integers."""

import random

import numpy as np
import pytest

import lect
from lect import sizes
from lect_cpu.runtime import SizeProgram, runtime

M, N = sizes.symbol("m"), sizes.symbol("n")
OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a // b if b != 0 else 0,
    lambda a, b: a % b if b != 0 else 0,
    sizes.minimum,
    sizes.maximum,
]


def draw(rng, depth):
    if depth == 0:
        return rng.choice([M, N, rng.randint(-9, 9)])
    return rng.choice(OPERATIONS)(draw(rng, depth - 1), draw(rng, depth - 1))


def run(program, count=1, **symbols):
    words = np.zeros(count, np.int64)
    return program.run(runtime().run_size_program, symbols, words), words.tolist()


def test_random_sizes():
    rng, program = random.Random(0), SizeProgram()
    drawn = [draw(rng, 3) for _ in range(200)]
    program.subject = "a size"
    for word, size in enumerate(drawn):
        program.store(word, size)
    for m, n in (0, 0), (1, 7), (12, 5), (100, 99):
        expected = [sizes.evaluate(size, {"m": m, "n": n}) for size in drawn]
        assert run(program, len(drawn), m=m, n=n) == (None, expected)


def test_a_guard_may_pass_the_limit_of_a_word_but_a_stored_size_may_not():
    program = SizeProgram()
    program.subject = "guard"
    program.require((2**63 + 5 + N) // 2 - M * M)
    program.subject = "store"
    program.store(0, 4 * N)
    assert run(program, m=2**31, n=3) == (None, [12])
    assert run(program, m=2**31 + 1, n=3)[0] == "guard"
    assert run(program, m=0, n=2**61)[0] == "store"


def test_overflow_is_a_failure():
    program = SizeProgram()
    program.subject = "guard"
    program.require(N * N * N * N)
    assert [run(program, n=n)[0] for n in (2**31, 2**32)] == [None, "guard"]


def test_a_call_with_new_sizes_evaluates_none_in_python(monkeypatch):
    free = lect.IrContext.instance().foundation.tensor_type(["m", "n"], "float32")
    executable = lect.compile(lect.trace(lambda x: (x[1::2] @ x.T)[:, 2], free), "cpu")
    monkeypatch.setattr(sizes, "evaluate", None)
    monkeypatch.setattr(sizes, "interpret", None)
    for shape in (3, 4), (40, 17):
        x = np.ones(shape, np.float32)
        np.testing.assert_array_equal(executable(x), (x[1::2] @ x.T)[:, 2])
    with pytest.raises(lect.LectError, match=r"\(m = 2\)"):
        executable(np.ones((2, 4), np.float32))
