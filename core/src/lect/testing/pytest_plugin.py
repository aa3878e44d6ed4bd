"""Runs a test once for each `target`, `precision` or `conformance_check`, if it takes that.

It also collects the `.mlir` files that are IR tests.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from lect.testing.comparison import CheckError
from lect.testing.ir_files import check_ir_file, run_lines
from lect.testing.targets import available_targets, conformance_checks


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("lect").addoption(
        "--lect-target",
        action="append",
        metavar="NAME",
        help="give the `target` fixture only this target; may be repeated",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # Plugins load only for a test that asks, and not for one with a `target` of its own.
    if "lect_target" in metafunc.fixturenames:
        names = metafunc.config.getoption("lect_target") or available_targets()
        metafunc.parametrize("lect_target", names)
    if "conformance_check" in metafunc.fixturenames:
        checks = conformance_checks()
        metafunc.parametrize("conformance_check", checks.values(), ids=checks)


@pytest.fixture
def target(lect_target: str) -> str:
    """The name of each installed target that can run on this machine."""
    return lect_target


@pytest.fixture(params=["full", "bf16", "f16"])
def precision(request: pytest.FixtureRequest) -> str:
    """Each precision of floats that `lect.compile` takes."""
    return str(request.param)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix == ".mlir" and run_lines(file_path):
        return _IrFile.from_parent(parent, path=file_path)
    return None


class _IrFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield _IrTest.from_parent(self, name="RUN")


class _IrTest(pytest.Item):
    def runtest(self) -> None:
        check_ir_file(self.path)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, CheckError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name
