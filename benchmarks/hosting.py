"""lect as a guest: memory over many calls and many programs, and a core that another has taken."""

from __future__ import annotations

import gc
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from minilm import feed_of
from timing import Row, race

import lect

CALLS, PROGRAMS = 100_000, 1000


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def many_calls() -> Row:
    weights = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    rows = lect.IrContext.instance().foundation.tensor_type(["n", 64], "float32")
    executable = lect.compile(lect.trace(lambda x: np.tanh(x @ weights).sum(1), rows), threads=1)

    def resident_after(calls: int) -> float:
        for k in range(calls):
            executable(weights[: k % 64])
        return resident_megabytes()

    before, after = resident_after(1000), resident_after(CALLS)
    return Row(f"Memory after {CALLS:,} calls", "before them", after, before, unit="MB")


def many_programs() -> Row:
    def compile_and_drop(n: int) -> None:
        """Each has its own shapes, constants and machine code."""
        x = np.full((n % 7 + 1, n + 1), n, np.float32)
        lect.compile(lect.trace(lambda a: (a * x[0] + n).max(1), x), threads=1)(x)

    compile_and_drop(PROGRAMS)
    before = resident_megabytes()
    for n in range(PROGRAMS):
        compile_and_drop(n)
    work = f"Memory after {PROGRAMS:,} programs compiled and dropped"
    return Row(work, "before them", resident_megabytes(), before, unit="MB")


def busy_core() -> Iterator[Row]:
    allowed = os.sched_getaffinity(0)
    cores = sorted(allowed)[:2]
    if len(cores) < 2:
        return
    program = lect.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    feed = feed_of((1, 128))
    os.sched_setaffinity(0, cores)  # The pool's workers inherit this when they start.
    one, two = (lect.compile(program, threads=threads) for threads in (1, 2))
    spin = f"import os; os.sched_setaffinity(0, {cores[1:]})\n"
    spin += f"while os.getppid() == {os.getpid()}: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as other:
        try:
            times = race({"one": lambda: one.run(feed), "two": lambda: two.run(feed)}, seconds=4)
        finally:
            other.kill()
            os.sched_setaffinity(0, allowed)
    work = "MiniLM 1x128, another process busy on one of two cores"
    yield Row(work, "lect on one thread", times["two"], times["one"], threads=2)


def rows() -> Iterator[Row]:
    if sys.platform == "linux":
        yield many_calls()
        yield many_programs()
        yield from busy_core()


if __name__ == "__main__":
    for row in rows():
        print(row, flush=True)
