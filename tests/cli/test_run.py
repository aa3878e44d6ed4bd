"""`lect run`."""

import json
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import lect
from lect.testing import assert_close, random_tensor

X = random_tensor((2, 4))
SHAPE = "run model.mlir --shape x=2x4"


class Host(lect.Dialect):
    name = "host"


@Host.op
def opaque(x: lect.Tensor) -> lect.Type:
    return x.type


class Plugin:
    """An op that only NumPy computes, and that the CPU's kernel gets wrong by 0.01."""

    @lect.hookimpl
    def lect_dialects(self):
        return [Host]

    @lect.hookimpl
    def lect_kernels(self, target):
        return [lect.Kernel(opaque, lambda x: x + np.float32(0.01 * (target != "reference")))]


@pytest.fixture(autouse=True)
def model(command):
    tensor = lect.IrContext.instance().foundation.tensor_type
    types = tensor(["batch", 4], "float32"), tensor(["batch"], "int64")
    program = lect.trace(lambda x, mask: {"y": np.tanh(x), "file": mask + mask}, *types)
    lect.save(program, "model.mlir")


def test_it_reads_inputs_and_writes_outputs_by_name(command, target):
    np.save("x.npy", np.asfortranarray(X).astype(">f4"))
    np.save("mask.npy", [3, 4])
    files = "--input x=x.npy --input mask=mask.npy --output out.npz"
    printed = command(f"run model.mlir {files} --target {target} --check").stdout
    with np.load("out.npz") as saved:
        assert_close(saved["y"], np.tanh(X))
        assert saved["file"].tolist() == [6, 8]
    assert "2x4" in printed
    assert "Matches the reference" in printed


def test_random_inputs_are_seeded_and_share_their_named_sizes(command):
    def outputs(options=""):
        return json.loads(command(f"run model.mlir --shape x=64x4 --json {options}").stdout)[
            "outputs"
        ]

    first = outputs()
    assert first == outputs() != outputs("--seed 1")
    assert (first["file"]["shape"], first["file"]["min"], first["file"]["max"]) == ([64], 0, 2)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.complex64, bool])
@pytest.mark.parametrize("shape", [(), (0, 3), (3,)])
def test_any_dtype_and_shape_passes_through(command, dtype, shape):
    x = random_tensor(shape, dtype)
    np.save("x.npy", x)
    lect.save(lect.trace(lambda x: {"y": x}, x), "copy.mlir")
    command("run copy.mlir --target reference --input x=x.npy -o out.npz --check")
    with np.load("out.npz") as saved:
        assert saved["y"].tobytes() == x.tobytes()
    command("run copy.mlir --target reference --check --json")


def test_nan_passes_the_check_where_the_reference_has_it_too(command):
    lect.save(lect.trace(lambda x: {"y": np.sqrt(x)}, np.zeros(50, np.float32)), "roots.mlir")
    result = json.loads(command("run roots.mlir --check --json").stdout)
    assert 0 < result["outputs"]["y"]["not_finite"] < 50
    assert result["relative_error"] < 1e-6
    assert "nn.sqrt: gives the first NaN" in command("run roots.mlir --find-nan", 1).stderr
    command(f"{SHAPE} --find-nan")


def test_it_names_numpy_kernels_and_a_failed_check(command, monkeypatch):
    ctx = lect.IrContext([Plugin()])
    monkeypatch.setattr(lect.IrContext, "instance", lambda: ctx)
    lect.save(lect.trace(lambda x: {"y": opaque(x * 2)}, X), "host.mlir")
    assert "NumPy kernels: host.opaque." in command("run host.mlir").stdout
    assert "NumPy kernels: none" in command(SHAPE).stdout
    failure = command("run host.mlir --check", 1).stderr
    assert "'y' against the reference: 8 of 8" in failure
    assert "host.opaque: is the first op that differs" in failure
    command("run host.mlir --check --tolerance 0.1")


@pytest.mark.parametrize("line", ["run model.onnx --tolerance", "bench model.onnx --seconds"])
def test_nan_is_no_amount(command, line):
    assert "nan is not a number" in command(f"{line} nan", 2).stderr


def test_names_from_a_model_stay_text(command):
    lect.save(lect.trace(lambda x: {"[/red]\x1b[2J": x}, X), "names.mlir")
    assert "[/red]\\x1b[2J" in command("run names.mlir --target reference").stdout


def huge_header():
    with open("x.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**40, 4)}
        np.lib.format.write_array_header_1_0(file, header)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: None, "x.npy: No such file"),
        (lambda: Path("x.npy").mkdir(), "x.npy: Is a directory"),
        (lambda: Path("x.npy").touch(), "x.npy is empty"),
        (lambda: Path("x.npy").write_text("1,2"), "not a .npy file"),
        (lambda: Path("x.npy").write_bytes(pickle.dumps(X)), "pickled"),
        (lambda: np.save("x.npy", np.array([{}])), "pickled"),
        (lambda: Path("x.npy").write_bytes(b"\x93NUMPY\x01\x00\x10\x00{'d"), "truncated"),
        (huge_header, "truncated"),
        (lambda: np.save("x.npy", X.astype("f8")), "'x' must have dtype float32, not float64"),
        (lambda: np.save("x.npy", X.T), "'x' must have shape"),
    ],
)
def test_a_bad_input_file(command, write, message):
    write()
    assert message in command("run model.mlir --input x=x.npy", 1).stderr


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run absent.mlir", 1, "cannot read absent.mlir"),
        ("run .", 1, "cannot read ."),
        ("run lfs.onnx", 1, "Git LFS pointer"),
        ("run notes.txt", 1, ".mlir"),
        ("run empty.mlir", 1, "empty"),
        ("run model.mlir", 1, "--shape x=1x4"),
        ("run model.mlir --shape z=1", 1, "no input 'z'; the inputs are x, mask"),
        ("run model.mlir --shape x=2", 1, "'x' must have shape"),
        (f"{SHAPE} --shape mask=3", 1, "'mask' must have shape"),
        ("run model.mlir --shape x=1000000000000x4", 1, "more memory"),
        ("run model.mlir --shape x=99999999999999999999999x4", 1, "more memory"),
        ("run model.mlir --shape x=99999999999999999999999x0", 1, "cannot draw"),
        (f"{SHAPE} --target referense", 1, "did you mean 'reference'"),
        (f"{SHAPE} -o absent/out.npz", 1, "cannot write absent/out.npz"),
        ("run model.mlir --shape x=-1x4", 2, "not a shape"),
        ("run model.mlir --shape 2x4", 2, "NAME=1x128"),
        (f"{SHAPE} --shape x=3x4", 2, "twice"),
        (f"{SHAPE} --input x=x.npy", 1, "x.npy"),
        (f"{SHAPE} --threads 0", 2, "--threads"),
        ("run", 2, "FILE"),
    ],
)
def test_bad_input_exits_1_and_bad_usage_2(command, line, status, message):
    Path("lfs.onnx").write_text("version https://git-lfs.github.com/spec/v1\nsize 90387606\n")
    Path("notes.txt").touch()
    Path("empty.mlir").touch()
    result = command(line, status)
    assert message in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(("fault", "status"), [(KeyboardInterrupt, 130), (OSError(28, "full"), 1)])
def test_an_interrupted_write_leaves_the_earlier_file(command, monkeypatch, fault, status):
    def save(file, array, **options):
        file.write(b"half")
        raise fault

    Path("out.npz").write_text("earlier")
    monkeypatch.setattr(np, "save", save)
    command(f"{SHAPE} --target reference -o out.npz", status)
    assert Path("out.npz").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["model.mlir", "out.npz"]


def test_timing_has_a_line_for_each_step_of_the_compilation(command):
    lines = command(f"{SHAPE} --timing").stderr.splitlines()
    rows = [line.split(" ms  ") for line in lines if " ms  " in line]
    times = {name: float(time) for time, name in rows}
    assert times.keys() >= {"canonicalize", "fuse", "code generation and linking", "setup"}
    assert 0 < sum(times.values()) / 2 <= times["lect.compile in all"]
    assert not command(SHAPE).stderr
