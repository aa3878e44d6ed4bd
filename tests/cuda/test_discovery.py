"""Why the target is unavailable, and what looking for a GPU and loading kernels leave behind."""

import sys

import numpy as np
import pytest

import lect
from lect.testing import available_targets
from lect_cuda import discovery


@pytest.fixture
def driver(monkeypatch):
    """A machine with a driver and a Hopper GPU, where nothing may initialise CUDA."""
    import lect_cuda.driver

    monkeypatch.setattr(discovery, "_has_driver", lambda: True)
    monkeypatch.setattr(discovery, "_capabilities", lambda: [(9, 0)])
    monkeypatch.setattr(lect_cuda.driver.core, "Device", None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def assert_unavailable(reason):
    assert "cuda" not in available_targets()
    with pytest.raises(lect.LectError, match=reason):
        discovery.check_usable()


def test_listing_the_targets_does_not_initialise_cuda(driver):
    assert "cuda" in available_targets()


@pytest.mark.parametrize(
    ("gpus", "reason"), [([], "no GPU"), ([(6, 1), (7, 0)], "Turing.*not 7.0")]
)
def test_without_a_gpu_that_nvrtc_supports(gpus, reason, driver, monkeypatch):
    monkeypatch.setattr(discovery, "_capabilities", lambda: gpus)
    assert_unavailable(reason)


@pytest.mark.parametrize("visible", ["", "-1"])
def test_with_all_gpus_hidden(visible, driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert_unavailable("CUDA_VISIBLE_DEVICES")


def test_without_nvmath(driver, monkeypatch):
    monkeypatch.delitem(sys.modules, "lect_cuda.driver")
    monkeypatch.setitem(sys.modules, "nvmath", None)
    assert_unavailable("nvmath")
    with pytest.raises(lect.LectError, match="nvmath"):
        lect.jit(np.negative, target="cuda")(np.ones(2))


def test_with_an_old_cuda_core(driver, monkeypatch):
    monkeypatch.delitem(sys.modules, "lect_cuda.driver")
    monkeypatch.delattr("cuda.core.CUDAOutOfMemoryError")
    assert_unavailable("cuda-core")


def test_a_kernel_is_loaded_once_for_each_gpu(device):
    from lect_cuda.devices import KernelSource

    source = KernelSource("nothing", 'extern "C" __global__ void nothing(long long n) {}\n')
    assert device.load([source])[0] is device.load([source])[0]
