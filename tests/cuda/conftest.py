"""These tests run on the GPU if there is one, and in the emulator otherwise."""

import numpy as np
import pytest
from cuda_emulator import Emulator
from cuda_emulator.architectures import compile_for_gpus

import lect
from lect.testing import assert_close
from lect_cuda import discovery


def pytest_itemcollected(item):
    if "emulator" in item.fixturenames:
        item.add_marker("emulator")


@pytest.fixture(scope="session")
def the_emulator():
    return Emulator()


@pytest.fixture
def emulator(the_emulator, monkeypatch):
    """For a test that looks at what the device was asked, which only the emulator tells."""
    monkeypatch.setattr(discovery, "current", lambda: the_emulator)
    monkeypatch.setattr(discovery, "check_usable", lambda: None)
    the_emulator.counts.clear()
    the_emulator.sources.clear()
    return the_emulator


@pytest.fixture
def device(request):
    try:
        return discovery.current()
    except lect.LectError:
        return request.getfixturevalue("emulator")


@pytest.fixture
def agrees(device):
    """`agrees(function, *arrays)` checks it against the reference, and gives the executable.

    `shapes` replaces the arrays' own in the program. Without a tolerance it must be exact.
    """

    def check(function, *arrays, shapes=None, tolerance=0.0, ctx=None, **options):
        foundation = (ctx or lect.IrContext.instance()).foundation
        shapes = shapes or [array.shape for array in arrays]
        types = [foundation.tensor_type(s, a.dtype) for s, a in zip(shapes, arrays, strict=True)]
        program = lect.trace(function, *types, ctx=ctx)
        executable = lect.compile(program, "cuda", **options)
        expected = lect.compile(program, "reference").execute(arrays)
        for actual, wanted in zip(executable.execute(arrays), expected, strict=True):
            assert type(actual) is np.ndarray and actual.dtype == wanted.dtype
            assert_close(actual, wanted, rtol=tolerance, atol=tolerance)
        return executable

    return check


@pytest.fixture
def and_for_gpus(device):
    """Has NVRTC compile for each architecture what the test has run in the emulator."""
    yield
    compile_for_gpus(getattr(device, "sources", ()))
