import pytest
from click.testing import CliRunner

from lect_cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `lect` in an empty folder, and checks its exit status. An exception is a failure."""
    monkeypatch.chdir(tmp_path)

    def invoke(line, status=0, stdin=None):
        result = CliRunner().invoke(main, line, input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke
