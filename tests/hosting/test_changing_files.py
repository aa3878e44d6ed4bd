"""A model's file is overwritten or truncated after it was loaded."""

import copy
import os
import pickle
import tempfile

import numpy as np
import onnx
import pytest

import lect
import lect_nn_ops as nn
from lect.files import mapping
from lect.host import TensorMap

RANDOM = np.random.default_rng(0)
TABLE, MATRIX, BIAS, RETURNED, SQUARES = (
    RANDOM.standard_normal(shape, np.float32)
    for shape in [(128, 32), (32, 2048), (2048,), (3000,), (512, 2, 2)]
)
ROWS, SCALE = np.int64([127, 3]), np.ones((), np.float32)


def model(rows):
    """Weights that are packed, that a kernel reads as they are, and that are an output."""
    return nn.gather(lect.constant(TABLE), rows) @ MATRIX + BIAS, lect.constant(RETURNED)


@pytest.fixture(params=["mlir", "onnx", "external"])
def saved(request, tmp_path):
    """The model's path, and the file that has its weights."""
    path = tmp_path / ("m.mlir" if request.param == "mlir" else "m.onnx")
    lect.save(lect.trace(model, ROWS), path)
    if request.param == "external":
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="data")
    return path, max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)


def overwrite(path):
    path.write_bytes(bytes(path.stat().st_size))


def truncate(path):
    os.truncate(path, 0)


def assert_right(executable):
    y, returned = executable(ROWS)
    np.testing.assert_allclose(y, TABLE[ROWS].astype(float) @ MATRIX + BIAS, atol=1e-4)
    np.testing.assert_array_equal(returned, RETURNED)


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_an_executable_outlives_its_file(saved, target):
    executable = lect.compile(lect.load(saved[0]), target)
    for change in overwrite, truncate:
        change(saved[1])
        assert_right(executable)
    assert all(step in executable.steps for step in executable.profile([ROWS]))


def test_a_host_step_outlives_the_file(tmp_path):
    def f(scale):
        return nn.det(lect.constant(SQUARES)) * scale

    lect.save(lect.trace(f, SCALE), tmp_path / "m.mlir")
    program = lect.load(tmp_path / "m.mlir")
    # Without the default passes, which would fold the determinant.
    cpu = program.ir_context.find_target("cpu")
    executable = cpu.compile(program.clone(), lect.CompileOptions())
    assert "nn.det" in executable.host_ops
    overwrite(program.source.files[1])
    np.testing.assert_allclose(executable(SCALE), np.linalg.det(SQUARES), atol=1e-5)


@pytest.mark.parametrize("has_room", [True, False])
def test_large_weights_are_copied_to_a_temporary_file(saved, tmp_path, monkeypatch, has_room):
    folder = tmp_path / "temporary"
    if has_room:
        folder.mkdir()
    monkeypatch.setattr(mapping, "_LARGEST_IN_MEMORY", 0)
    monkeypatch.setattr(mapping, "_CHUNK_BYTES", 5000)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    executable = lect.compile(lect.load(saved[0]), "reference")
    overwrite(saved[1])
    assert_right(executable)
    assert executable.program.outputs["output1"].constant.flags.owndata != has_room


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_a_program_refuses_a_changed_file(saved, tmp_path, change):
    program = lect.load(saved[0])
    weight = next(op for op in program if op.results and op.result.type.shape == TABLE.shape)
    change(saved[1])
    for use in [
        lambda: lect.compile(program, "reference"),
        lambda: lect.compile(copy.copy(program), "cpu"),
        lambda: str(program),
        lambda: pickle.dumps(program),
        lambda: pickle.dumps(weight.attributes["value"]),
        lambda: weight.result.constant,
        lambda: lect.save(program, tmp_path / "other.mlir"),
        lambda: lect.save(program, tmp_path / "other.onnx"),
    ]:
        with pytest.raises(lect.LectError, match=f"{saved[1].name} has changed"):
            use()


def test_a_renamed_file_is_still_watched_and_a_replaced_one_is_no_change(saved, tmp_path):
    program = lect.load(saved[0])
    moved = saved[1].rename(tmp_path / "moved")
    saved[1].write_bytes(b"another")
    assert_right(lect.compile(program, "reference"))
    overwrite(moved)
    with pytest.raises(lect.LectError, match="has changed"):
        lect.compile(program, "reference")


def test_an_executable_outlives_a_traced_memmap(tmp_path):
    np.save(tmp_path / "bias.npy", BIAS)
    bias = np.load(tmp_path / "bias.npy", mmap_mode="r")
    executable = lect.compile(lect.trace(lambda x: x * lect.constant(bias), SCALE), "cpu")
    overwrite(tmp_path / "bias.npy")
    np.testing.assert_array_equal(executable(SCALE), BIAS)


@pytest.mark.parametrize("name", ["t.safetensors", "t.mlir", "t.onnx"])
def test_a_tensor_map_outlives_its_file(tmp_path, name):
    TensorMap({"a": TABLE}).save(tmp_path / name)
    tensors = TensorMap.load(tmp_path / name)
    for file in tmp_path.iterdir():
        overwrite(file)
    np.testing.assert_array_equal(tensors["a"], TABLE)
