"""The floating-point mode and the affinity of the host's threads do not reach lect's results."""

import ctypes
import os
import platform
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import lect

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's fenv_t and /proc")

# Which word of a fenv_t is the control register, and the bits of each mode there.
CONTROL_WORD, MODES = {
    "x86_64": (7, {"flush": 0x8040, "up": 0x4000, "down": 0x2000, "to zero": 0x6000}),
    "aarch64": (0, {"flush": 1 << 24, "up": 1 << 22, "down": 2 << 22, "to zero": 3 << 22}),
}.get(platform.machine(), (0, {}))


def environment():
    words = (ctypes.c_uint32 * 16)()
    ctypes.CDLL(None).fegetenv(words)
    return words


@contextmanager
def float_mode(bits):
    saved, changed = environment(), environment()
    changed[CONTROL_WORD] |= bits
    ctypes.CDLL(None).fesetenv(changed)
    try:
        yield
        assert environment()[CONTROL_WORD] & bits == bits, "the host's mode is lost"
    finally:
        ctypes.CDLL(None).fesetenv(saved)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("target", "threads"), [("cpu", 1), ("cpu", 2), ("reference", None)])
def test_the_callers_float_mode_changes_no_result(mode, target, threads):
    def function(x):
        return x / 3 + 1e-39  # The constant is rounded while this is traced.

    x = np.tile(np.float32([1e-39, -7e-39, 1, -1, 5]), 100_000)
    expected = function(x).tobytes()
    with float_mode(MODES[mode]):
        assert function(x).tobytes() != expected
        executable = lect.compile(lect.trace(function, x), target, threads=threads)
        results = [executable(x) for _ in range(3)]
    assert {result.tobytes() for result in (*results, executable(x))} == {expected}


PRELUDE = """
import ctypes, os, threading, time
import numpy as np, lect
cores, x = os.sched_getaffinity(0), np.full(1_000_000, 1e-39, np.float32)
def build(threads=None):
    return lect.compile(lect.trace(lambda x: x * 2, x), "cpu", threads=threads)
def start_workers(executable):
    before = set(os.listdir("/proc/self/task"))
    executable(x)
    return [int(task) for task in set(os.listdir("/proc/self/task")) - before]
def have(workers, wanted):
    for _ in range(1000):
        if workers and all(os.sched_getaffinity(worker) == wanted for worker in workers):
            return True
        time.sleep(0.01)
def load_openmp():  # As importing torch does.
    ctypes.CDLL("libgomp.so.1")
    assert len(os.sched_getaffinity(0)) == 1
"""
SCRIPTS = {
    "a pinned thread that flushes starts the workers": f"""
def pinned():
    os.sched_setaffinity(0, [min(cores)])
    words = (ctypes.c_uint32 * 16)()
    ctypes.CDLL(None).fegetenv(words)
    words[{CONTROL_WORD}] |= {MODES.get("flush")}
    ctypes.CDLL(None).fesetenv(words)
    assert build().threads == executable.threads
    workers.extend(start_workers(executable))
executable, workers = build(), []
thread = threading.Thread(target=pinned)
thread.start()
thread.join()
assert have(workers, cores)
assert all((executable(x) == x * 2).all() for _ in range(50))
""",
    "the main thread is pinned for a while": """
executable = build(2)
os.sched_setaffinity(0, [min(cores)])
workers = start_workers(executable)
time.sleep(0.1)
assert have(workers, {min(cores)})
os.sched_setaffinity(0, cores)
executable(x)
assert have(workers, cores)
""",
    "OpenMP binds the main thread": """
early = build()
load_openmp()
assert build().threads == early.threads
assert have(start_workers(early), cores)
""",
    "OpenMP binds it within a narrowed process": """
os.sched_setaffinity(0, [max(cores)])
load_openmp()
assert build().threads == 1
workers = start_workers(build(2))
time.sleep(0.1)
assert have(workers, {max(cores)})
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS)
def test_workers_have_the_cores_of_the_process(script):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    settings = {"OMP_PROC_BIND": "close", "OMP_PLACES": "threads", "LECT_NUM_THREADS": ""}
    command = [sys.executable, "-c", PRELUDE + SCRIPTS[script]]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
