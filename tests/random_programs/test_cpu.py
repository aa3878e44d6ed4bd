"""Random programs on the `cpu` target, and its code for processors that this one is not."""

import platform

import pytest

import lect
from lect_cpu.backend import CpuBackend
from lect_cpu.processor import Processor
from lect_kernel.targets import make_plan
from random_programs import check, generate

slow = pytest.mark.slow


def seeds(first, quick, more):
    later = [pytest.param(seed, marks=slow) for seed in range(first + quick, first + quick + more)]
    return pytest.mark.parametrize("seed", [*range(first, first + quick), *later])


@seeds(0, 20, 100)
def test_cpu_agrees_with_the_reference(seed):
    check(generate(seed))


@seeds(3000, 4, 12)
def test_sessions_agree_with_the_reference(seed):
    check(generate(seed, stateful=True))


@seeds(4000, 4, 30)
def test_control_flow(seed):
    check(generate(seed, with_control_flow=True))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
@pytest.mark.parametrize("level", ["avx2", "sse2"])
@seeds(1000, 4, 26)
def test_with_fewer_features(seed, level, monkeypatch):
    monkeypatch.setenv("LECT_CPU", level)
    check(generate(seed))


@pytest.mark.parametrize(("level", "machine"), [("neon", 183), ("avx512", 62)])
@seeds(2000, 3, 27)
def test_kernels_cross_compile(seed, level, machine):
    program = generate(seed).program
    lect.apply_passes(program, ["canonicalize", "optimize"], target="cpu")
    backend = CpuBackend(lect.CompileOptions("full", 1, {}), Processor.named(level))
    for code in backend.object_codes([x.code for x in make_plan(program, backend).launches]):
        assert int.from_bytes(code[18:20], "little") == machine  # ELF's number for it.
