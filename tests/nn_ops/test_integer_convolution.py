"""`nn.conv_integer` with the loops of each kind of processor, against sums in NumPy."""

import dataclasses

import numpy as np
import pytest
from intrinsics import emulated

import lect
import lect_nn_ops as nn
from lect_cpu.backend import CpuBackend
from lect_cpu.processor import Processor
from lect_kernel import experimental as kx
from lect_kernel.targets import PlanExecutable

RANDOM = np.random.default_rng(0)
PROCESSORS = {"sse2": (), "avx2": (), "avx512": ("avx512vnni",), "neon": ("dotprod",)}


def extremes(dtype, *shape, top=255):
    limits = np.iinfo(dtype)
    ends = max(limits.min, -top), min(limits.max, top)
    return RANDOM.choice([*ends, *ends, 3, 50], shape).astype(dtype)


def exact(x, w, x_zero, w_zero, groups):
    padded = np.pad(x.astype(int) - x_zero, [(0, 0), (0, 0), (1, 0), (2, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, ::2]
    filters = (w.astype(int) - w_zero.reshape(-1, 1, 1, 1)).reshape(groups, -1, *w.shape[1:])
    grouped = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    sums = np.einsum("ngchwij,gocij->ngohw", grouped, filters)
    return sums.reshape(len(x), len(w), *sums.shape[3:])


@pytest.mark.parametrize(
    "level", [pytest.param(n, marks=[pytest.mark.slow] * (n != "avx512")) for n in PROCESSORS]
)
@pytest.mark.parametrize(
    ("dtype", "w", "w_zero", "groups"),
    [
        ("uint8", extremes("int8", 20, 3, 3, 2), np.int8(0), 1),
        ("int8", extremes("int8", 6, 8, 1, 3, top=64), np.int8(0), 2),
        ("int8", extremes("uint8", 4, 5, 2, 2), np.uint8([0, 255, 7, 128]), 2),
        ("uint8", extremes("uint8", 19, 1, 7, 7), np.uint8(255), 19),
    ],
    ids=["dense", "small filters", "nine bits", "depthwise"],
)
def test_it_is_exact(level, dtype, w, w_zero, groups, monkeypatch):
    x, x_zero = extremes(dtype, 2, groups * w.shape[1], 9, 8), np.dtype(dtype).type(5)
    window = {"pads": [1, 2, 0, 1], "strides": [2, 1], "groups": groups}
    program = lect.trace(lambda x: nn.conv_integer(x, w, x_zero, w_zero, **window), x)
    lect.apply_passes(program, "canonicalize,optimize", target="cpu")
    named, options = Processor.named(level), lect.CompileOptions(check_bounds=True)
    processor = dataclasses.replace(named, features=named.features | {*PROCESSORS[level]})
    backend, used = CpuBackend(options), []
    backend.machine = CpuBackend(options, processor).machine
    monkeypatch.setattr(kx, "intrinsic", lambda *a, **k: used.append(a[0]) or emulated(*a, **k))
    result = PlanExecutable(program, backend)(x)
    np.testing.assert_array_equal(result, exact(x, w, x_zero, w_zero, groups))
    if level == "avx512" and groups < 3:
        assert ("pmaddw" if w.dtype == np.uint8 else "vpdpbusd") in used[0]
