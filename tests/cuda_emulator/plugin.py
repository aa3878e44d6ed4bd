"""`pytest -p cuda_emulator.plugin` runs the `cuda` target in the emulator.

At the end, NVRTC compiles each kernel that has run.
"""

import pytest

from cuda_emulator import Emulator
from cuda_emulator.architectures import compile_for_gpus
from lect_cuda import discovery

EMULATOR = pytest.StashKey()


def pytest_configure(config):
    emulator = config.stash[EMULATOR] = Emulator()
    patch = pytest.MonkeyPatch()
    patch.setattr(discovery, "current", lambda: emulator)
    patch.setattr(discovery, "check_usable", lambda: None)
    config.add_cleanup(patch.undo)


@pytest.fixture(scope="session", autouse=True)
def every_kernel_compiles(pytestconfig):
    yield
    sources = pytestconfig.stash[EMULATOR].sources
    assert sources, "no kernel ran in the emulator"
    compile_for_gpus(sources)
