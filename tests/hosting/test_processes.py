"""What a host may do with threads, forks, pickles and the disk, through the public API alone."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lect

WEIGHTS = np.random.default_rng(0).standard_normal((64, 96), np.float32)

# A program that is heavy enough for the pool, and a check of it.
PRELUDE = """
import os, sys, threading, time
import numpy as np, lect
x = np.random.default_rng(0).standard_normal((256, 256), np.float32)
def build(threads=2):
    return lect.compile(lect.trace(lambda a: np.maximum(a @ x, 0), x), "cpu", threads=threads)
expected = np.maximum(np.einsum("ij,jk", x, x, dtype=float), 0)
def check(executable):
    np.testing.assert_allclose(executable(x), expected, atol=1e-3)
"""


def start(code, **env):
    command = [sys.executable, "-c", PRELUDE + code]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env={**os.environ, **env}, **pipes)


def finish(process):
    try:
        printed, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, "")
    return printed.strip()


def layer(ctx=None):
    rows = (ctx or lect.IrContext.instance()).foundation.tensor_type(["n", 64], "float32")
    return lect.trace(lambda x: {"y": np.tanh(x @ WEIGHTS / 8)}, rows)


def test_eight_threads_make_a_thousand_calls_each():
    executable = lect.compile(layer(), "cpu", threads=2)

    def wrong_results(seed):
        random = np.random.default_rng(seed)
        inputs = [random.standard_normal((n, 64), np.float32) for n in (1, 7, 30 + seed, 300)]
        alone = [executable(x) for x in inputs]
        for x, y in zip(inputs, alone, strict=True):
            np.testing.assert_allclose(y, np.tanh(x.astype(float) @ WEIGHTS / 8), atol=1e-5)
        picks = random.integers(4, size=1000)
        return sum(not np.array_equal(executable(inputs[k]), alone[k]) for k in picks)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(wrong_results, range(8))) == [0] * 8


def test_threads_compile_at_once_from_the_first_use_on():
    code = """
sys.setswitchinterval(1e-4)
gate, passed = threading.Barrier(6), []
def work(n):
    gate.wait()
    check(build())
    assert lect.jit(lambda a: (a + n).sum(0))(np.ones((n + 1, 9), np.int32))[0] == (n + 1) ** 2
    passed.append(n)
threads = [threading.Thread(target=work, args=[n]) for n in range(6)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(len(passed))
"""
    assert finish(start(code)) == "6"


def test_a_forked_child_calls_and_compiles_and_idle_workers_rest_and_all_exit():
    code = """
import warnings
warnings.filterwarnings("ignore", ".*fork")
check(executable := build())
time.sleep(0.3)
before = time.process_time()
time.sleep(0.3)
assert time.process_time() - before < 0.02
def serve():
    while True:
        executable(x)
threading.Thread(target=serve, daemon=True).start()
if not os.fork():
    check(executable), check(build())
    sys.exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert finish(start(code)) == "7"


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity and /proc")
def test_a_process_pinned_to_one_core_starts_no_worker():
    code = """
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
count = lambda: len(os.listdir("/proc/self/task"))
before = count()
check(build(threads=None))
alone = count()
check(build(threads=2))
print(alone - before, count() - before)
"""
    assert finish(start(code, LECT_NUM_THREADS="")) == "0 1"


class Faulty(lect.Dialect):
    name = "faulty"


@Faulty.op
def lookup(x: lect.Tensor) -> lect.Type:
    return x.type


def test_an_exception_in_a_python_kernel_reaches_the_caller_with_the_ops_line(target):
    class Plugin:
        @lect.hookimpl
        def lect_kernels(self, target):
            return [lect.Kernel(lookup, lambda x: x * {2: 5}[int(x[0])])]

    def model(x):
        return lookup(x * 2) + 1

    ones = np.ones(3, np.float32)
    executable = lect.compile(lect.trace(model, ones, ctx=lect.IrContext([Plugin()])), target)
    with pytest.raises(lect.LectError, match=r"faulty\.lookup") as raised:
        executable(ones * 4)
    assert raised.value.location == lect.Location(__file__, model.__code__.co_firstlineno + 1)
    assert isinstance(raised.value.__cause__, KeyError)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    assert executable(ones)[0] == 11


def test_an_executable_pickles_with_its_options(target):
    executable = lect.compile(layer(lect.IrContext()), target, precision="bf16")
    restored = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(executable))))
    assert type(restored) is type(executable)
    np.testing.assert_array_equal(restored.run({"x": WEIGHTS.T})["y"], executable(WEIGHTS.T))
    assert copy.deepcopy(executable) is executable


def test_a_pickle_is_compiled_for_the_processor_that_it_arrives_on(monkeypatch):
    here = lect.compile(layer(), "cpu")
    pickled = pickle.dumps(here)
    monkeypatch.setenv("LECT_CPU", "sse2" if os.uname().machine == "x86_64" else "neon")
    monkeypatch.setenv("LECT_NUM_THREADS", "3")
    there = pickle.loads(pickled)
    assert (there.backend.machine.vector_bytes, there.backend.threads) == (16, 3)
    np.testing.assert_allclose(there(WEIGHTS.T), here(WEIGHTS.T), atol=1e-5)


def cache_entries(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_cache_survives_races_damage_a_full_disk_and_another_processor(tmp_path):
    def run(count=1, first="", **env):
        code = f"{first}\ncheck(build())"
        for process in [start(code, LECT_CACHE_DIR=str(tmp_path), **env) for _ in range(count)]:
            finish(process)
        return cache_entries(tmp_path)

    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run(first=full_disk, PYTHONDONTWRITEBYTECODE="1") == {}
    whole = run(3)
    for at, (path, content) in enumerate(whole.items()):
        path.write_bytes(content[:-9] + b"\xcc" * 9 if at % 2 else content[:200])
    assert run() == whole != {}
    if os.uname().machine == "x86_64":
        assert run(LECT_CPU="sse2").items() > whole.items()


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LECT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert lect.jit(lambda x: x * 3, target="cpu")(np.ones(2))[0] == 3


def resident_bytes(file):
    """Of the mappings of files with this in their path."""
    total, counts = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        if not line.partition(" ")[0].endswith(":"):
            counts = file in line
        elif counts and line.startswith("Rss:"):
            total += int(line.split()[1]) * 1024
    return total


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat_over_many_calls_of_many_sizes():
    executable, x = lect.compile(layer(), "cpu", threads=1), np.ones((16, 64), np.float32)

    def resident_after(calls):
        for k in range(calls):
            executable(x[: k % 16])
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident_after(1000)
    assert resident_after(100_000) - before < 1 << 20


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("file", ["model.mlir", "model.onnx"])
def test_loaded_weights_leave_memory_once_packed_and_can_still_be_pickled(tmp_path, file):
    weights = np.random.default_rng(0).standard_normal((1024, 2048), np.float32)
    x = weights[:3, :1024]
    lect.save(lect.trace(lambda x: x @ weights, x), tmp_path / file)
    executable = lect.compile(lect.load(tmp_path / file), "cpu")
    y = executable(x)
    assert str(tmp_path) in Path("/proc/self/maps").read_text()  # They were not copied.
    assert resident_bytes(str(tmp_path)) < weights.nbytes / 20
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(executable))(x), y)


def test_an_executable_pickles_after_passes_have_changed_its_layouts():
    import lect_nn_ops as nn

    x, filters = WEIGHTS.reshape(1, 16, 16, 24), WEIGHTS[:32, :16].reshape(32, 16, 1, 1)
    executable = lect.compile(lect.trace(lambda x: nn.relu(nn.conv(x, filters)), x), "cpu")
    expected = np.einsum("nchw,oc->nohw", x, filters[..., 0, 0], dtype=float).clip(0)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(executable))(x), expected, atol=1e-4)
