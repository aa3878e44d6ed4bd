"""Compilation grows with the program, and free sizes add no checks to kernels. Nothing is timed."""

import cProfile
import itertools
import pstats
from collections import Counter

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect import sizes
from lect.testing import assert_close, random_tensor
from lect_kernel import experimental as kx
from lect_kernel.compiler.bufferize.parameters import Parameters
from lect_kernel.compiler.fuse.facts import Facts


def free(*shape):
    return lect.IrContext.instance().foundation.tensor_type(shape, "float32")


def after(program, last):
    passes = ["inline", "canonicalize", "optimize", "lower", "fuse", "schedule", "bufferize"]
    lowered = program.clone()
    lect.apply_passes(lowered, passes[: passes.index(last) + 1], target="cpu")
    return lowered


def checks(program):
    """The bounds checks in its kernels: those that fail the call, and those that mask a read."""
    ops = [*after(program, "fuse").walk()]
    masked = sum(op.name == "kernel.read" and len(op.operands) > 1 for op in ops)
    return Counter(op.name for op in ops)["kernel.fault"], masked


def longest_index(program):
    reads = [op for op in after(program, "fuse").walk() if op.name == "kernel.read"]
    return max(len(str(read.attribute("indices"))) for read in reads)


@pytest.mark.parametrize("between", [lambda x: x, np.negative], ids=["views", "formulas"])
@pytest.mark.parametrize("end", [lambda x: x, lambda x: x @ x.T], ids=["stage", "launch"])
def test_a_chain_of_reshapes_is_stored_before_its_indices_explode(between, end):
    def chain(x):
        for _ in range(12):
            x = between(x.reshape(12, 35).T).reshape(20, 21)
        return end(x)

    x = random_tensor((20, 21))
    program = lect.trace(chain, x)
    assert longest_index(program) < 3000
    assert_close(lect.compile(program, "cpu")(x), chain(x), atol=1e-4)


@pytest.mark.parametrize(("count", "is_free"), [(9, True), (70, False)])
def test_many_parts_are_joined_in_groups(count, is_free):
    parts = [random_tensor((2, k % 3), seed=k) for k in range(count)]
    types = [free(2, f"n{k}") for k in range(count)] if is_free else parts
    program = lect.trace(lambda *parts: np.concatenate(parts, 1), *types)
    stages = [op for op in after(program, "fuse").walk() if op.name == "kernel.stage"]
    assert max(len(stage.operands) for stage in stages) <= (8 if is_free else 32) < count
    np.testing.assert_array_equal(lect.compile(program, "cpu")(*parts), np.concatenate(parts, 1))


CUTS = [np.s_[1:], np.s_[:-2], np.s_[2:-1], np.s_[1:-1:2], np.s_[:3], np.s_[-3:]]


def test_slices_of_slices_have_the_right_sizes_and_no_checks():
    def slices(x):
        return [x[a][b] for a, b in itertools.product(CUTS, repeat=2)]

    program = lect.trace(slices, free("n"))
    assert checks(program) == (0, 0)
    executable = lect.compile(program, "reference")
    for x in map(random_tensor, [(n,) for n in range(10)]):
        for actual, expected in zip(executable(x), slices(x), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("cut", CUTS[:3], ids=str)
def test_a_size_does_not_grow_with_each_slice(cut):
    def trimmed(x):
        for _ in range(12):
            x = x[cut]
        cut_off = 12 * (100 - len(range(100)[cut]))
        assert x.shape == (sizes.maximum(sizes.symbol("n") - cut_off, 0),)
        return x

    lect.trace(trimmed, free("n"))


def test_kernels_that_differ_only_in_their_free_sizes_share_their_code():
    def pyramid(x):
        return [abs(x := kx.materialize(x[::2, ::2] + 1)) for _ in range(4)]

    executable = lect.compile(lect.trace(pyramid, free("h", "w")), "cpu")
    launches = executable.plan.launches
    assert len({launch.code.name for launch in launches}) <= len(launches) - 2
    x = random_tensor((37, 150))
    for level, actual in enumerate(executable(x), 1):
        assert_close(actual, abs(x[:: 2**level, :: 2**level] + level))


def test_a_division_whose_sign_is_unknown_does_not_share_the_code_of_one_that_is_known():
    n, m, i = sizes.symbol("n"), sizes.symbol("m"), sizes.symbol(sizes.Index("", 0), 8)
    first, second, signed = (
        Parameters([(i + a // 2) // 3]).description for a in (n + 1, m // 4 + 1, n - m)
    )
    assert first == second != signed


def test_a_guard_is_found_among_many_others():
    n, m = sizes.symbol("n"), sizes.symbol("m")
    facts, claim = Facts(), (m + 1) // 2 - 1 - sizes.symbol("i", n)
    assert not facts.prove(claim)
    facts.add((m + 1) // 2 - n)
    for k in range(2, 100):
        facts.add(k * n - m)
        facts.add((m + 1) // 2 - n + k)
    assert facts.prove(claim)
    assert not facts.prove(claim - 1)


@pytest.mark.slow
def test_strided_layers_of_free_sizes_have_no_more_checks_than_fixed_ones():
    dense, depthwise = random_tensor((16, 16, 3, 3)), random_tensor((16, 1, 3, 3))

    def network(x):
        for w, groups in [(dense, 1), (depthwise, 16)] * 2:
            w = lect.constant(w)
            x = nn.conv(x, w, strides=[2, 2], pads=[1] * 4, groups=groups)
        return x[:, :, ::2, 1:].reshape(1, 16, -1).sum(-1)

    fixed, symbolic = (
        checks(lect.trace(network, free(1, 16, *image))) for image in [(200, 200), ("h", "w")]
    )
    assert symbolic[0] == fixed[0] == 0
    assert symbolic[1] <= fixed[1]


def chain(count):
    def function(x):
        for _ in range(count):
            x = abs(x) + x
        return x

    return lect.trace(function, free("n", 8))


def wide(count):
    def function(x, y):
        return [abs(x := x + y) for _ in range(count)]

    return lect.trace(function, free("n", 8), free("n", 8))


def guarded(count):
    def function(x):
        for k in range(count):
            lect.require(x.shape[0] * (k + 1) - x.shape[1], "too few rows")
            x = nn.pad(x, pads=[k, 0, -k, 0])
        return x

    return lect.trace(function, free("n", "m"))


def distinct_sizes(count):
    return lect.trace(lambda *xs: [*map(abs, xs)], *[free(f"n{k}") for k in range(count)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "count"), [(chain, 300), (wide, 100), (guarded, 50), (distinct_sizes, 20)]
)
def test_the_passes_make_calls_in_proportion_to_the_program(build, count):
    def calls(count):
        program = build(count)
        with cProfile.Profile() as profile:
            after(program, "bufferize")
        return pstats.Stats(profile).total_calls

    calls(2)
    few, many = calls(count), calls(5 * count)
    assert many < 5.5 * few
