"""What all tests share: markers, a private environment, and downloads."""

import os
import tempfile
from pathlib import Path

import pytest

collect_ignore = ["kernel/ir"]  # Each case there has options of its own: see kernel/test_passes.py.

NO_TELEMETRY = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu",
        action="store_true",
        help="fail without a GPU, where tests would otherwise run in the emulator",
    )


def pytest_sessionstart(session):
    if session.config.getoption("require_gpu"):
        import lect_cuda

        lect_cuda.to_device([1])


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu: needs the cpu target, in a file that CUDA runs too")
    config.addinivalue_line("markers", "emulator: needs the CUDA emulator, and so g++")
    config.addinivalue_line("markers", "slow: takes long, so `make test` leaves it to CI")
    config.addinivalue_line("markers", "gpu: needs a GPU, and so may be skipped even in CI")
    # Here and not in a fixture, so that it also holds while test modules are imported.
    environment = pytest.MonkeyPatch()
    cache = tempfile.TemporaryDirectory(prefix="lect-cache-")
    config.add_cleanup(cache.cleanup)
    config.add_cleanup(environment.undo)
    for name, value in {**NO_TELEMETRY, "LECT_CACHE_DIR": cache.name}.items():
        environment.setenv(name, value)
    environment.setenv("LECT_ALLOW_HOST_STEPS", "1")  # So that every test of an op suits a GPU too.


def refuse_skip_in_ci(report, node):
    """CI installs every tool, so a skip there is a test that silently stopped running."""
    excused = hasattr(report, "wasxfail") or node.get_closest_marker("gpu")
    if report.skipped and os.environ.get("CI") and not excused:
        report.outcome = "failed"
        report.longrepr = f"only tests marked gpu may be skipped in CI. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return refuse_skip_in_ci((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return refuse_skip_in_ci((yield), collector)


@pytest.fixture(scope="session")
def download():
    """`download(repository, file)` gives the path of a file from Hugging Face, or skips."""

    def fetch(repository, file):
        hub = pytest.importorskip("huggingface_hub")
        try:
            return Path(hub.hf_hub_download(repository, file))
        except Exception as error:  # The hub's errors and its HTTP client's share no other base.
            pytest.skip(f"cannot download {file} of {repository}: {error}")

    return fetch
