"""Built libraries, loaded into Python and compared with the JIT bit for bit."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from random_programs import generate

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
import lect_onnx
from lect.testing import random_tensor
from lect_integer import IntegerType

pytest.importorskip("ziglang")

NAME = 'x"\\??/ */ %s\né'
WEIGHTS = random_tensor((64, 48))
X, ROWS = random_tensor((300, 64), seed=1), np.int64([2, 0, -1])


def tensor(shape, dtype="float32"):
    return lect.IrContext.instance().foundation.tensor_type(shape, dtype)


def assert_same(found, expected):
    assert len(found) == len(expected)
    for a, b in zip(found, expected, strict=True):
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def built(program, folder, **options):
    return lect.load_executable(lect.build(program, folder / "model.so", **options)[0])


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    program = lect.Program.create(None, {NAME: tensor(["n", 64]), "rows": tensor(["m"], "int64")})
    with program.builder():
        x, rows = map(lect.Tensor, program.inputs.values())
        lect.require(x.shape[0] - 2, "needs two rows")
        results = np.tanh(x @ WEIGHTS), x[rows], nn.nonzero(rows)
        program.set_outputs([y.value for y in results], ["y", "picked", "places"])
    return program, lect.build(program, tmp_path_factory.mktemp("dense") / "lib-my model.so")[0]


def test_it_gives_the_bits_of_the_jit_on_any_threads(dense):
    program, path = dense
    jit, library = lect.compile(program, "cpu"), lect.load_executable(path, threads=3)
    assert (library.inputs, [*library.outputs]) == (jit.inputs, [*jit.outputs])
    with ThreadPoolExecutor(4) as pool:
        sizes = [3, 300, 17, 300] * 5
        for n, found in zip(sizes, pool.map(lambda n: library(X[:n], ROWS), sizes), strict=True):
            assert_same(found, jit(X[:n], ROWS))
    assert_same(pickle.loads(pickle.dumps(library))(X, ROWS), jit(X, ROWS))


@pytest.mark.parametrize("inputs", [(X[:5], np.int64([-77])), (X[:1], ROWS[:0]), (X[:, :3], ROWS)])
def test_its_errors_are_those_of_the_jit(dense, inputs):
    program, path = dense
    library = lect.load_executable(path)
    with pytest.raises(lect.LectError) as expected:
        lect.compile(program, "cpu")(*inputs)
    with pytest.raises(lect.LectError) as found:
        library(*inputs)
    assert str(found.value) == str(expected.value)
    assert library(X, ROWS)[1].tolist() == X[ROWS].tolist()


def test_it_needs_only_the_c_library_and_exports_only_its_entry_points(dense):
    listing = subprocess.check_output(["readelf", "-dW", "--dyn-syms", dense[1]], text=True)
    needed = set(re.findall(r"Shared library: \[(\w+)", listing))
    assert {"libc"} <= needed <= {"libc", "libm", "libpthread", "ld"}
    exported = re.findall(r"GLOBAL DEFAULT +\d+ (\w+)", listing)
    assert sorted(exported) == ["lect_api", "lib_my_model_api"]


def test_loading_imports_no_compiler(dense):
    script = """if True:
        import sys
        from lect_cli.main import main
        for command in ["run"], ["bench", "--seconds", "0"]:
            shapes = ["--shape", f"{sys.argv[2]}=4x64", "--shape", "rows=2"]
            main([*command, sys.argv[1], *shapes], standalone_mode=False)
        assert not {"llvmlite", "onnx", "lect_cpu.codegen"} & sys.modules.keys()
    """
    printed = subprocess.check_output([sys.executable, "-c", script, dense[1], NAME], text=True)
    assert re.search(r"(?s)picked +float32 +2x64.*A call takes", printed)


@pytest.mark.parametrize(
    ("ending", "damage", "message"),
    [
        (".weights", lambda content: content[:-64], "is cut short"),
        (".weights", lambda content: b"", "is cut short"),
        (".weights", lambda content: content[:20] + bytes(8) + content[28:], "does not hold"),
        (".weights", None, "No such file"),
        (".so", lambda content: content[:5000], "is cut short"),
        (".so", lambda content: b"text" * 99, "not a shared library"),
        (".so", None, "No such file"),
    ],
)
def test_damaged_files_are_refused(dense, tmp_path, ending, damage, message):
    for each in ".so", ".weights":
        shutil.copy(dense[1].with_suffix(each), tmp_path / f"m{each}")
    path = tmp_path / f"m{ending}"
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(lect.LectError, match=message):
        lect.load_executable(tmp_path / "m.so")


def test_what_cannot_be_built_is_named_and_writes_nothing(tmp_path):
    with pytest.raises(lect.LectError, match=r"nn\.det: has only a NumPy kernel"):
        lect.build(lect.trace(nn.det, X[:64]), tmp_path / "model.so")
    with pytest.raises(lect.LectError, match="choose from sse2"):
        lect.build(lect.trace(np.tanh, X), tmp_path / "model.so", cpu="z80")
    with pytest.raises(lect.LectError, match=r"ends in \.so"):
        lect.build(lect.trace(np.tanh, X), tmp_path / "model.h")
    assert os.listdir(tmp_path) == []


@pytest.mark.slow
def test_a_rebuilt_file_is_loaded_anew(tmp_path):
    first, second = (built(lect.trace(lambda x, k=k: x * k, X), tmp_path) for k in (2, 3))
    assert_same([first(X), second(X)], [X * 2, X * 3])


@pytest.mark.slow
def test_a_session_whose_state_grows_swaps_and_fails(tmp_path):
    def step(past, a, b, x, row):
        present = np.concatenate([past, x], axis=1)
        return present.sum(1) + a[row], present, b, a + 1

    types = tensor(["batch", "n"]), tensor([3]), tensor([3]), tensor(["batch", "m"])
    program = lect.trace(step, *types, np.int64(0))
    state = {"past": "output1", "a": "output2", "b": "output3"}
    library = built(program, tmp_path, state=state)
    ours, theirs = library.session(), lect.compile(program, "cpu", state=state).session()
    for count in [1, 5, 0, 30, 1, 64]:
        feed = {"x": X[:2, :count], "row": np.int64(count % 3)}
        assert_same([*ours.run(feed).values()], [*theirs.run(feed).values()])
        assert_same([*ours.state.values()], [*theirs.state.values()])
    with pytest.raises(
        lect.InputError, match=r"'x' must have shape \[batch, m\], where batch is 2"
    ):
        ours.run(feed | {"x": X[:3]})
    assert_same([*ours.state.values()], [*theirs.state.values()])
    assert library.run(feed | ours.state)["output1"].shape == (2, 165)


@pytest.mark.slow
def test_sizes_that_broadcast_only_at_run_time(tmp_path):
    text = '<ir_version: 9, opset_import: ["": 20]> add (float[a] x, float[b] y) => (float[?] z)'
    program = lect_onnx.from_model(onnx.parser.parse_model(text + " { z = Add(x, y) }"))
    library = built(program, tmp_path)
    assert_same([library(X[0], X[1]), library(X[0], X[1, :1])], [X[0] + X[1], X[0] + X[1, 0]])
    with pytest.raises(lect.LectError, match="broadcast"):
        library(X[0], X[1, :2])


@pytest.mark.slow
def test_an_outsiders_scan_and_a_narrow_integer(tmp_path):
    def decay(a, steps):
        return kernel.scan(a.shape, lambda h, t: h * 0.5 + a[t] * steps[t].astype(np.float32))

    narrow = tensor([4], IntegerType.get(lect.IrContext.instance(), 4, 1))
    library = built(lect.trace(decay, X[0, :4], narrow), tmp_path)
    assert library(np.ones(4, "f"), np.int8([4, -8, 7, 0])).tolist() == [4, -6, 4, 2]
    with pytest.raises(lect.InputError, match="8 is out of the range -8 to 7"):
        library(np.ones(4, "f"), np.int8([4, 8, 7, 0]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_programs_with_control_flow_and_state(seed, tmp_path):
    case = generate(seed, with_control_flow=True, stateful=seed % 2 == 0)
    jit, library = lect.compile(case.program, "cpu"), built(case.program, tmp_path)
    first = dict(zip(jit.inputs, case.runs[0], strict=True))
    sessions = [each.session({name: first[name] for name in jit.state}) for each in (library, jit)]
    for inputs in case.runs:
        assert_same(library.execute(inputs), jit.execute(inputs))
        feed = {n: x for n, x in zip(jit.inputs, inputs, strict=True) if n not in jit.state}
        assert_same(*[[*each.run(feed).values(), *each.state.values()] for each in sessions])
