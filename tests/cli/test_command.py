"""The command as a whole, and the subcommands that need no model."""

import json
import os
import pty
import signal
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import lect
from lect_cli.main import main

LECT = [sys.executable, "-m", "lect_cli"]


def test_version_and_help(command):
    assert command("--version").stdout == f"lect {metadata.version('lect')}\n"
    assert "No such command" in command("rum", 2).stderr
    for name in main.list_commands(None):
        assert f"  {name} " in command("--help").stdout
        assert f"  lect {name}" in command(f"{name} --help").stdout.partition("Example")[2]


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*LECT, "ops"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_terminal_shows_progress_and_ctrl_c_ends_it_quietly(tmp_path):
    os.mkfifo(tmp_path / "slow.mlir")  # Reading it waits for a writer that never comes.
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*LECT, "run", "slow.mlir"],
        cwd=tmp_path,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        shown = b""
        while shown.count(b"Reading slow.mlir") < 3:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
    shown += os.read(screen, 65536)
    os.close(screen)
    assert process.returncode == 130
    assert b"Traceback" not in shown
    assert b"\x1b[?25h" in shown  # The cursor is back.


@pytest.mark.parametrize("module", ["click", "pluggy"])
def test_ctrl_c_during_an_import_ends_it_quietly(tmp_path, module):
    (tmp_path / f"{module}.py").write_text("raise KeyboardInterrupt")
    done = subprocess.run([*LECT, "ops"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def test_plugins_lists_what_each_gives_and_what_failed(command, tmp_path, monkeypatch):
    command("plugins --strict")
    info = tmp_path / "demo_bad-2.5.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: demo-bad\nVersion: 2.5\n")
    (info / "entry_points.txt").write_text("[lect]\nbad = demo_bad\n")
    (tmp_path / "demo_bad.py").write_text("import no_such_module")
    monkeypatch.syspath_prepend(tmp_path)
    result = command("plugins --traceback")
    assert "2.5" in result.stdout
    assert "FAILED: ModuleNotFoundError: No module named 'no_such_module'" in result.stdout
    assert 'demo_bad.py", line 1' in result.stderr
    listed = {p["name"]: p for p in json.loads(command("plugins --strict --json", 1).stdout)}
    assert listed["nn_ops"]["gives"]["dialects"] == ["nn"]
    assert ".mlir" in listed["builtin"]["gives"]["formats"]

    others = subprocess.run([*LECT, "ops", "nn.add"], capture_output=True, text=True)
    assert others.returncode == 0
    assert others.stderr.startswith("warning: the plugin 'bad' (demo-bad 2.5) is left out")


def test_ops_documents_every_op(command):
    dialects = lect.IrContext.instance().available_dialects.values()
    names = sorted(op.name for dialect in dialects for op in dialect.ops.values())
    entries = json.loads(command("ops --json").stdout)
    assert sorted(entry["name"] for entry in entries) == names
    assert [entry["name"] for entry in entries if not entry["doc"]] == []
    assert command("ops --markdown").stdout.count("\n### ") == len(names)
    expected = "lect.slice(values: Value[VectorType], *, index: int) -> Type\n    One value"
    assert command("ops lect.slice").stdout.startswith(expected)
    assert "did you mean 'nn.softmax'" in command("ops nn.softmx", 1).stderr


def test_new_writes_a_plugin(command):
    command("new Fancy-filters")
    source = Path("Fancy-filters/src/lect_fancy_filters/__init__.py").read_text()
    assert 'name = "Fancy_filters"' in source
    for path in Path("Fancy-filters").rglob("*.py"):
        compile(path.read_text(), path, "exec")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("9lives", "cannot name"),
        ("'a\"b'", "cannot name"),
        ("..", "cannot name"),
        ("nn", "taken"),
        ("nn-ops", "taken"),
        ("Core", "taken"),
        ("mine", "exists"),
        ("absent/fine", "cannot write"),
    ],
)
def test_new_refuses_and_writes_nothing(command, name, message):
    Path("mine").mkdir()
    Path("mine/notes").touch()
    assert message in command(f"new {name}", 1).stderr
    assert sorted(map(str, Path().rglob("*"))) == ["mine", "mine/notes"]


def test_sizes_are_pinned_by_each_command_that_reads_a_model(command, network):
    assert "5x64" in command(f"run {network} --pin x=5x64 --check").output
    assert "5x64" in command(f"run {network} --pin x=box,64 --shape x=5x64").output
    assert "tensor<5x64xf32>" in command(f"opt {network} --pin x=5,64").output
    text = command(f"opt {network} --pin x=box,64").output
    assert '"box"' in text
    assert "tensor<7x64xf32>" in command("opt - --pin x=7x64", stdin=text).output
    for name in "bench", "view":
        assert "is 64, and cannot be 3" in command(f"{name} {network} --pin x=5x3", 1).output
    assert "not a shape" in command(f"run {network} --pin x=5x", 2).output
