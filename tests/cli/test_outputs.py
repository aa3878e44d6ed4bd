"""What the commands write, and what they refuse to write over."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import lect

WEIGHTS = np.arange(2000, dtype=np.float32)


@pytest.fixture(autouse=True)
def models(command):
    program = lect.trace(lambda x: {"y": x + WEIGHTS}, WEIGHTS)
    lect.save(program, "m.mlir")
    lect.save(program, "m.onnx")
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="data")
    np.save("x.npy", WEIGHTS)
    Path("link.npz").symlink_to("m.onnx")
    Path("hard.html").hardlink_to("data")


@pytest.mark.parametrize(
    "line",
    [
        "run m.onnx -o m.onnx",
        "run m.onnx -o link.npz",
        "run m.onnx -o data",
        "run m.onnx --input x=x.npy -o ./x.npy",
        "run m.mlir -o {weights}",
        "opt m.onnx -o m.onnx",
        "opt m.onnx -o data",
        "opt m.mlir -o {weights}",
        "view m.onnx -o hard.html",
        "view m.onnx --time --input x=x.npy -o x.npy",
    ],
)
def test_no_input_is_overwritten(command, line):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    line = line.format(weights=next(Path().glob("*.safetensors")))
    assert "would overwrite" in command(line, 2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("y.npy", np.load),
        ("y.npz", lambda name: np.load(name)["y"]),
        ("y.safetensors", lambda name: safetensors.numpy.load_file(name)["y"]),
    ],
)
def test_outputs_are_written_in_the_format_of_the_ending(command, name, read):
    command(f"run m.onnx --target reference --input x=x.npy -o {name}")
    np.testing.assert_array_equal(read(name), 2 * WEIGHTS, strict=True)


def test_an_ending_that_cannot_hold_the_output_is_refused(command):
    lect.save(lect.trace(lambda x: (x, -x), WEIGHTS), "two.mlir")
    assert "holds one array" in command("run two.mlir -o y.npy", 2).stderr
    assert "must be a .npz" in command("run two.mlir -o m.onnx", 2).stderr
    assert "must be a .html" in command("view two.mlir -o m.onnx", 2).stderr
