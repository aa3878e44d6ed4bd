"""The plan cache: a hit runs no pass and behaves as a miss does, and nothing stale is served."""

import gc
import logging
import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import assert_close, random_tensor
from lect_cpu import jit
from lect_kernel.plan_cache.programs import ProgramText

pytestmark = pytest.mark.cpu

X = random_tensor((3, 64))
IDS = np.int64([5, 0, 39])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LECT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def ctx():
    return lect.IrContext()  # Other tests register their dialects with the default one.


@pytest.fixture
def ran(caplog):
    """The steps that were logged since the last call."""
    caplog.set_level(logging.INFO, "lect.timing")

    def steps():
        found = [message.partition(" ms  ")[2] or message for message in caplog.messages]
        caplog.clear()
        return found

    return steps


def weights(seed):
    """Such that no sum cancels."""
    return random_tensor((40, 64), seed=seed) + 3, abs(random_tensor((64, 64), seed=seed + 1)) / 128


def expected(seed):
    table, w = weights(seed)
    return np.tanh((table[IDS].astype(np.float64) + X) @ w)


def save_model(path, seed=0, **options):
    """Calls read the table as it is, and the matmul's weights are packed."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 20]>
        model (float[n, 64] x, int64[n] ids) => (float[n, 64] y) {
            [lookup] e = Gather(table, ids)  s = Add(e, x)  p = MatMul(s, w)  y = Tanh(p)
        }
    """)
    for name, array in zip(["table", "w"], weights(seed), strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path, **options)
    return path


def overwrite(path, content):
    """In place, with the same size and the same modification time."""
    before = path.stat()
    assert len(content) == before.st_size
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def error_of(executable, *inputs):
    with pytest.raises(lect.LectError) as caught:
        executable(*inputs)
    return str(caught.value)


def chain(x, w=1.0):
    for _ in range(40):
        x = np.flip(x)
    return np.tanh(x * w)


def traced(ctx, **options):
    return lect.trace(lambda x: chain(x, **options), X, ctx=ctx)


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model.onnx")


@pytest.fixture
def cold(model, ctx, ran):
    executable = lect.compile(lect.load(model, ctx=ctx), "cpu")
    assert {"converting the file", "canonicalize", "fuse"} <= {*ran()}
    return executable


@pytest.fixture
def warm(cold, model, ctx, ran):
    executable = lect.compile(lect.load(model, ctx=ctx), "cpu")
    assert not {"converting the file", "canonicalize", "fuse"} & {*ran()}
    return executable


def test_a_hit_parses_only_the_plan_and_calls_no_llvm(cold, model, ctx, monkeypatch):
    parsed, parse = [], ProgramText.parse
    monkeypatch.setattr(ProgramText, "parse", lambda s, c: parsed.append(s.text) or parse(s, c))
    monkeypatch.setattr(lect.Printer, "region", None)
    monkeypatch.setattr(jit, "compile_object", None)
    assert_close(lect.compile(lect.load(model, ctx=ctx), "cpu")(X, IDS), expected(0))
    [text] = parsed
    assert "plan.launch" in text
    assert "kernel.parallel" not in text


def test_a_hit_describes_itself_as_a_miss_does(cold, warm):
    def describe(executable):
        costs = executable.profile([X, IDS])
        steps = [
            (s.kernel, [(op.name, op.location) for op in s.ops], costs[s].flops, s.listings())
            for s in executable.steps
        ]
        text = executable.program.to_text(locations=True, weights=True)
        return steps, text, executable.program.source, executable.inputs, executable.outputs

    assert describe(warm) == describe(cold)
    assert {op for step in warm.steps for op in step.ops} <= {*warm.program.walk()}


def test_a_hit_binds_and_pickles(warm):
    y = np.empty_like(X)
    warm.bind([X, IDS], [y]).run()
    assert_close(y, expected(0))
    assert_close(pickle.loads(pickle.dumps(warm))(X, IDS), expected(0))


def test_a_hit_outlives_its_file_and_has_the_same_errors(cold, warm, model):
    os.truncate(model, 0)
    gc.collect()
    assert_close(warm(X, IDS), expected(0))
    for inputs, words in [((X, IDS + 1), "lookup"), ((X, IDS[:2]), "ids")]:
        assert words in error_of(warm, *inputs) == error_of(cold, *inputs)


def test_guards_host_ops_and_regions_come_back(ctx, ran):
    def function(x):
        lect.require(x.shape[0] - 2, "needs two rows")
        then, otherwise = map(lect.trace_region, [lambda: chain(x), lambda: x + 1])
        (y,) = nn.if_(x.sum() > 0, then=then, otherwise=otherwise)
        return nn.nonzero(y > 0)[0] * 2, nn.det(x[:2, :2])

    program = lect.trace(function, ctx.foundation.tensor_type(["n", 64], "float32"), ctx=ctx)
    cold, _, warm = lect.compile(program, "cpu"), ran(), lect.compile(program, "cpu")
    assert "fuse" not in ran()
    assert warm.host_ops == cold.host_ops != ()
    for x in X + 0.5, X - 0.5:
        y = np.tanh(x) if x.sum() > 0 else x + 1
        assert np.array_equal(warm(x)[0], np.nonzero(y > 0)[0] * 2)
    assert "needs two rows" in error_of(warm, X[:1]) == error_of(cold, X[:1])


def test_a_loaded_program_is_the_same_and_may_be_edited(cold, model, ctx, monkeypatch):
    program = lect.load(model, ctx=ctx)
    program.set_outputs(program.values(["s"]), ["s"])
    assert_close(lect.compile(program, "cpu")(X, IDS), weights(0)[0][IDS] + X)
    remembered = lect.load(model, ctx=ctx)
    monkeypatch.setenv("LECT_PLAN_CACHE", "0")
    texts = [p.to_text(locations=True) for p in (remembered, lect.load(model, ctx=ctx))]
    assert texts[0] == texts[1]
    assert remembered.source.files == (model,)


def test_a_program_that_was_only_looked_at_still_hits(cold, model, ctx, ran):
    program = lect.load(model, ctx=ctx)
    assert [*program.inputs] == ["x", "ids"]
    lect.compile(program, "cpu")
    assert "fuse" not in ran()


def test_a_file_rewritten_in_place_is_not_served_stale(warm, model, ctx):
    early = lect.load(model, ctx=ctx)
    overwrite(model, model.read_bytes().replace(b"Tanh", b"Sinh"))
    y = lect.compile(lect.load(model, ctx=ctx), "cpu")(X, IDS)
    table, w = weights(0)
    assert_close(y, np.sinh((table[IDS] + X) @ w))
    save_model(model, seed=7)
    assert_close(lect.compile(lect.load(model, ctx=ctx), "cpu")(X, IDS), expected(7))
    with pytest.raises(lect.LectError, match="has changed since"):
        lect.compile(early, "cpu")


def test_external_data_is_watched_too(tmp_path, ctx, ran):
    path = save_model(tmp_path / "model.onnx", save_as_external_data=True, location="data")
    for is_hit in False, True:
        assert_close(lect.compile(lect.load(path, ctx=ctx), "cpu")(X, IDS), expected(0))
        assert ("converting the file" not in ran()) == is_hit
    overwrite(tmp_path / "data", b"".join(array.tobytes() for array in weights(7)))
    assert_close(lect.compile(lect.load(path, ctx=ctx), "cpu")(X, IDS), expected(7))
    assert "converting the file" in ran()
    (tmp_path / "data").unlink()
    with pytest.raises(lect.LectError, match="there is no file"):
        lect.load(path, ctx=ctx)


def test_pinned_sizes_are_in_the_key(cold, model, ctx, ran):
    for rows, is_hit in [(3, False), (4, False), (3, True)]:
        program = lect.load(model, ctx=ctx, shapes={"x": (rows, 64)})
        assert program.inputs["ids"].type.shape == (rows,)
        assert ("converting the file" not in ran()) == is_hit


def test_weights_in_memory_are_keyed_by_their_bytes(ctx, ran):
    wide = np.tile(X, (8, 1, 1))
    for w, is_hit in [(wide, False), (wide.copy(), True), (wide + 1, False)]:
        assert_close(lect.compile(traced(ctx, w=w), "cpu")(X), np.tanh(X * w))
        assert ("fuse" not in ran()) == is_hit


def test_the_options_and_the_processor_are_in_the_key(ctx, ran, monkeypatch):
    program = traced(ctx)
    for options, is_hit in [({}, False), ({"precision": "bf16"}, False), ({"threads": 3}, True)]:
        executable = lect.compile(program, "cpu", **options)
        assert ("fuse" not in ran()) == is_hit
    assert executable.threads == 3
    if "avx2" in executable.backend.processor.features:
        monkeypatch.setenv("LECT_CPU", "sse2")
        assert_close(lect.compile(program, "cpu")(X), np.tanh(X))
        assert "fuse" in ran()


def test_a_small_function_does_not_pay_for_a_key(ctx, ran):
    lect.jit(lambda x: x + 1, target="cpu", ctx=ctx)(X)
    assert "plan cache: lookup" not in ran()


def test_lost_machine_code_is_compiled_from_the_stored_kernels(cold, model, ctx, folder, ran):
    objects = [p for p in folder.rglob("*") if p.is_file() and b'"ranges"' not in p.read_bytes()]
    assert objects
    for path in objects:
        path.unlink()
    assert_close(lect.compile(lect.load(model, ctx=ctx), "cpu")(X, IDS), expected(0))
    assert "fuse" not in ran()


def test_damaged_entries_and_a_useless_folder_cost_only_time(cold, model, ctx, folder, ran):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert_close(lect.compile(lect.load(model, ctx=ctx), "cpu")(X, IDS), expected(0))
    assert {"converting the file", "fuse"} <= {*ran()}
    shutil.rmtree(folder)
    folder.touch()
    assert_close(lect.compile(lect.load(model, ctx=ctx), "cpu")(X, IDS), expected(0))


def test_a_cached_plan_does_not_let_its_text_in(warm, model, ctx):
    program = lect.load(model, ctx=ctx)
    lect.apply_passes(program, "canonicalize,optimize,lower,fuse,schedule,bufferize", target="cpu")
    for _ in range(2):
        with pytest.raises(lect.LectError):
            lect.compile(lect.parse(program.to_text(weights=True), ctx), "cpu")


def test_a_dialect_of_a_script_turns_it_off(ctx, ran):
    class Local(lect.Dialect):
        name = "local"

    @Local.rewrite(lambda x: np.tanh(x))
    def scaled(x):
        return x * scale

    lect.compile(traced(ctx), "cpu")
    assert "plan cache: storing the plan" in ran()
    ctx.get_or_register_dialect(Local)
    for scale in 2, 3:
        assert_close(lect.compile(traced(ctx), "cpu")(X), X * scale)


def test_a_rewrite_added_to_an_installed_dialect_turns_it_off(ctx, monkeypatch):
    lect.compile(traced(ctx), "cpu")
    monkeypatch.setattr(nn.NnDialect, "rewrites", [*nn.NnDialect.rewrites])
    nn.NnDialect.rewrite(lambda x: np.tanh(x))(lambda x: x * scale)
    for scale in 2, 3:
        assert_close(lect.compile(traced(ctx), "cpu")(X), X * scale)


def test_a_plugin_in_memory_turns_it_off():
    class Plugin:
        LECT_CACHEABLE = True

        @lect.hookimpl
        def lect_kernels(self, target):
            return [lect.Kernel(nn.tanh, lect.traced(lambda x: x * scale), priority=9)]

    for scale in 2, 3:
        program = traced(lect.IrContext([Plugin()]))
        assert_close(lect.compile(program, "cpu")(X), X * scale)


PLUGIN = """
import os, lect
from acme import settings
LECT_CACHEABLE = {}

class Acme(lect.Dialect):
    name = "acme"

@Acme.op
def scale(x: lect.Tensor) -> lect.Tensor:
    return x * (settings.FACTOR + int(os.environ.get("ACME_EXTRA", 0)))

@lect.hookimpl
def lect_dialects():
    return [Acme]
"""
SCRIPT = """
import logging, sys, numpy as np, lect, acme.plugin
logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("lect.timing").setLevel(logging.INFO)
exec(sys.argv[1])
def function(x):
    for _ in range(40):
        x = np.flip(x)
    return acme.plugin.scale(x)
print(lect.compile(lect.trace(function, np.ones(4, "f")), "cpu")(np.ones(4, "f"))[0])
"""


@pytest.fixture
def acme(tmp_path, monkeypatch):
    """An editable install, and a function that gives a new process's result and whether it hit."""
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "acme/__init__.py": "",
        "acme/settings.py": "FACTOR = 2",
        "acme-1.dist-info/METADATA": "Name: acme\nVersion: 1\n",
        "acme-1.dist-info/entry_points.txt": "[lect]\nacme = acme.plugin\n",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)

    def run(first=""):
        time.sleep(0.15)  # Files that are newer than this are not trusted.
        output = subprocess.check_output([sys.executable, "-B", "-c", SCRIPT, first], text=True)
        return float(output.split()[-1]), "fuse" not in output

    return run


@pytest.mark.slow
def test_an_edited_plugin_is_never_served_stale(acme):
    Path("acme/plugin.py").write_text(PLUGIN.format(True))
    assert [acme(), acme()] == [(2, False), (2, True)]
    overwrite(Path("acme/settings.py"), b"FACTOR = 3")
    assert [acme(), acme()] == [(3, False), (3, True)]
    # As in a notebook, this process runs the old code, which must not be stored as the new.
    assert acme("open('acme/settings.py', 'w').write('FACTOR = 4')") == (3, False)
    assert acme() == (4, False)


@pytest.mark.slow
def test_a_plugin_that_makes_no_promise_may_read_anything(acme, monkeypatch):
    Path("acme/plugin.py").write_text(PLUGIN.format(False))
    assert [acme(), acme("acme.settings.FACTOR = 5")] == [(2, False), (5, False)]
    monkeypatch.setenv("ACME_EXTRA", "1")
    assert acme() == (3, False)


@pytest.mark.slow
def test_a_warm_start_imports_no_onnx(model):
    script = "import sys, lect; lect.compile(lect.load(sys.argv[1]), 'cpu'); print(*sys.modules)"
    command = [sys.executable, "-c", script, model]
    cold, warm = [subprocess.check_output(command, text=True).split() for _ in range(2)]
    assert {"onnx", "lect_nn_ops.cpu"} <= {*cold} - {*warm}
