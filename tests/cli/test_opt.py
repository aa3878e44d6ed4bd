"""`lect opt`."""

from pathlib import Path

import numpy as np
import pytest

import lect
from lect.testing import assert_close, random_tensor

WEIGHTS = random_tensor((200, 200))
FOREIGN = '%0 = "other.make"() {kind = #other.kind<3>} : () -> !other.thing'


@pytest.fixture(autouse=True)
def model(command):
    program = lect.trace(lambda x: np.sin(x).named("s") * np.sin(x) + WEIGHTS, WEIGHTS)
    lect.save(program, "model.mlir")


def check(program):
    assert_close(lect.compile(program, "reference")(WEIGHTS), np.sin(WEIGHTS) ** 2 + WEIGHTS)


def test_passes_run_and_report(command):
    assert command("opt model.mlir").stdout.count("nn.sin") == 2
    result = command("opt model.mlir -p cse,dce --generic --timing --dump")
    assert result.stdout.count('"nn.sin"') == 1
    assert "// After cse" in result.stderr
    assert "total" in result.stderr
    assert "nn.add" not in command("opt model.mlir --fetch s -p dce").stdout


def test_the_weights_survive_a_pipe_and_a_file(command):
    piped = command("opt - -p cse", stdin=command("opt model.mlir").stdout).stdout
    check(lect.parse(piped))
    assert len(command("opt model.mlir --no-weights").stdout) < 2000
    Path("elsewhere").mkdir()
    command("opt model.mlir -o elsewhere/out.mlir")
    check(lect.load("elsewhere/out.mlir"))
    command("opt model.mlir -p cse -o model.mlir")
    check(lect.load("model.mlir"))


def test_a_device_is_written_to_and_not_replaced(command):
    Path("sink").symlink_to("/dev/null")
    assert command("opt model.mlir -o sink").stdout == ""
    assert Path("sink").is_char_device()


@pytest.mark.parametrize(("file", "name"), [("-", "<stdin>"), ("foreign.mlir", "foreign.mlir")])
def test_foreign_dialects_are_kept_only_on_request(command, file, name):
    Path("foreign.mlir").write_text(FOREIGN)
    assert f"{name}:1:" in command(f"opt {file}", 1, FOREIGN).stderr
    assert FOREIGN in command(f"opt {file} --allow-unregistered-dialect", 0, FOREIGN).stdout


def test_a_near_miss_is_explained(command, monkeypatch):
    class Waves(lect.Dialect):
        name = "waves"

    @Waves.rewrite(lambda x: np.sin(x) * np.cos(x))
    def double_angle(x):
        return np.sin(x + x) / 2

    ctx = lect.IrContext()
    ctx.get_or_register_dialect(Waves)
    monkeypatch.setattr(lect.IrContext, "instance", lambda: ctx)
    assert "nn.cos" in command("opt model.mlir --explain waves.double_angle").stderr
    assert "'waves.double_angle'?" in command("opt model.mlir --explain waves.double", 1).stderr


def test_the_passes_are_listed(command):
    assert "\ncse " in command("opt --list-passes").stdout


@pytest.mark.parametrize(
    ("line", "stdin", "message"),
    [
        ("opt model.mlir -p cse,dcee -o out.mlir", None, "did you mean 'dce'"),
        ("opt model.mlir -o out.png", None, "cannot write out.png"),
        ("opt - -o out.mlir", "func.func @main( {", "<stdin>:1:"),
        ("opt -", b"\xff\xfe\x00\x01", "<stdin>"),
        ("opt absent", None, "absent: No such file"),
    ],
)
def test_bad_input_writes_nothing(command, line, stdin, message):
    result = command(line, 1, stdin)
    assert message in result.stderr
    assert not result.stdout
    assert not list(Path().glob("out*"))


def test_what_a_pass_logs_is_shown(command):
    lect.save(lect.trace(lambda x: x @ WEIGHTS, WEIGHTS), "product.mlir")
    result = command("opt product.mlir -p quantize-weights{bits=4} -o small.mlir")
    assert "saved 133,700 bytes" in result.stderr
