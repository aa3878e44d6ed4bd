"""Runs a test once for each target or precision, if it takes a fixture of that name."""

from __future__ import annotations

import pytest

from lect.execution.target import PRECISIONS
from lect.testing.targets import available_targets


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


@pytest.fixture
def target(lect_target: str) -> str:
    """The name of each installed target that can run on this machine."""
    return lect_target


@pytest.fixture(params=PRECISIONS)
def precision(request: pytest.FixtureRequest) -> str:
    """Each precision that `lect.compile` takes."""
    return str(request.param)
