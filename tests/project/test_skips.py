"""In CI a skip is a failure, unless the test needs a GPU."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("ci", "outcomes"), [("", {"skipped": 5}), ("true", {"skipped": 1, "failed": 1, "errors": 3})]
)
def test_skips(pytester, monkeypatch, ci, outcomes):
    monkeypatch.setenv("CI", ci)
    pytester.makeconftest((Path(__file__).parents[1] / "conftest.py").read_text())
    pytester.makepyfile(
        test_module="import pytest; pytest.importorskip('no_such_module')",
        test_functions="""
            import pytest
            @pytest.fixture
            def tool(): pytest.skip("no tool")
            def test_fixture(tool): pass
            def test_call(): pytest.skip("no tool")
            @pytest.mark.skip
            def test_mark(): pass
            @pytest.mark.gpu
            def test_gpu(): pytest.skip("no GPU")
        """,
    )
    pytester.runpytest("--continue-on-collection-errors").assert_outcomes(**outcomes)
