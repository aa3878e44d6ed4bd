"""Models and inputs as people have them."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import lect

X, Y = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([10, 20, 30])


@pytest.fixture(autouse=True)
def files(command):
    tensor = lect.IrContext.instance().foundation.tensor_type
    types = {"a=b": tensor(["n", 3], "float32"), "y": tensor([3], "float32")}
    program = lect.Program.create(None, types)
    with program.builder():
        program.set_outputs([np.add(*map(lect.Tensor, program.inputs.values())).value], ["sum"])
    lect.save(program, "add.mlir")
    np.savez("both.npz", **{"a=b": X, "y": Y})
    np.savez_compressed("one.npz", Y)
    np.save("x=1.npy", X)
    onnx.save_tensor(onnx.numpy_helper.from_array(X), "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(Y, "y"), "named.pb")


def result(command, arguments, model="add.mlir"):
    return json.loads(command(f"run {model} --json {arguments}").stdout)["outputs"]


@pytest.mark.parametrize(
    "given",
    ["both.npz", "input_0.pb named.pb", "a=b=x=1.npy y=one.npz", "a=b=both.npz y=named.pb"],
)
def test_files_of_inputs(command, given):
    found = result(command, " ".join(f"--input {item}" for item in given.split()))["sum"]
    assert (found["min"], found["max"]) == (11, 36)


@pytest.mark.parametrize("shape", ["2X3", "[2,3]", "2, 3", "(2, 3)", " 2 x 3 ", "2 3"])
@pytest.mark.parametrize("flag", ["--shape", "--pin"])
def test_spellings_of_a_shape(command, flag, shape):
    assert result(command, f"{flag} 'a=b={shape}'")["sum"]["shape"] == [2, 3]


def test_bad_files_of_inputs(command):
    Path("cut.npz").write_bytes(Path("both.npz").read_bytes()[:200])
    Path("bad.pb").write_bytes(b"\xff" * 9)
    with zipfile.ZipFile("tensor.pt", "w") as archive:
        archive.writestr("data.pkl", "")
    for given, status, message in [
        ("cut.npz", 1, "cannot read cut.npz"),
        ("y=bad.pb", 1, "does not hold an ONNX tensor"),
        ("y=tensor.pt", 1, "numpy.save"),
        ("one.npz", 2, "--input NAME=one.npz"),
        ("both.npz --input named.pb", 2, "given twice"),
        ("both.npz --shape y=3", 2, "has both"),
        ("both.npz -o both.npz", 2, "overwrite"),
    ]:
        assert message in command(f"run add.mlir --input {given}", status).stderr


def test_a_file_without_an_ending(command):
    command("opt add.mlir -o plain")
    assert result(command, "--input both.npz", "plain")["sum"]["max"] == 36
    assert "overwrite" in command("run plain --input both.npz -o plain", 2).stderr


@pytest.mark.parametrize("ending", [".pt", ".pt2", ".ort", ".onnxtxt"])
def test_other_formats_get_advice(command, ending):
    Path(f"model{ending}").write_text("model")
    assert ".onnx" in command(f"run model{ending}", 1).stderr.partition(f"{ending}:")[2]


def test_state_starts_empty(command):
    def step(past, x):
        return np.concatenate([past, x])

    past = lect.IrContext.instance().foundation.tensor_type(["n", 3], "float32")
    program = lect.trace(step, past, X)
    program.state = {"past": next(iter(program.outputs))}
    lect.save(program, "cache.mlir")
    for arguments, rows in ("--check", 2), ("--shape past=5x3", 7):
        assert [each["shape"] for each in result(command, arguments, "cache.mlir").values()] == [
            [rows, 3]
        ]
    assert "A call takes" in command("bench cache.mlir --seconds 0").stdout


def test_building_never_overwrites_its_model(command):
    Path("link.so").symlink_to("add.mlir")
    assert "overwrite" in command("build add.mlir -o link.so", 2).stderr
    assert "is a library" in command("view link.so", 1).stderr
    assert "--check needs a model" in command("run link.so --check", 2).stderr
