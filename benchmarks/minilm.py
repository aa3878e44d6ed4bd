"""all-MiniLM-L6-v2 beside ONNX Runtime: speed, time to the first result, and memory."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from timing import Row, has_bf16, onnxruntime_session, race, thread_counts

import lect

PEER = "ONNX Runtime"

# Each prints the seconds from before its import to its first result, and then its peak memory.
FRESH_PROCESS = """
import resource, sys, time
import numpy as np
ids = np.ones((1, 128), np.int64)
feed = dict(input_ids=ids, attention_mask=ids, token_type_ids=ids * 0)
start = time.perf_counter()
{load}
run()
seconds = time.perf_counter() - start
for _ in range(20):
    run()
print(seconds, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024)
"""
LOAD_OURS = """
import lect
executable = lect.compile(lect.load(sys.argv[1]), threads=1)
run = lambda: executable.run(feed)
"""
LOAD_THEIRS = """
import onnxruntime
onnxruntime.disable_telemetry_events()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
run = lambda: session.run(None, feed)
"""


def feed_of(shape: Sequence[int]) -> dict[str, Any]:
    ids = np.random.default_rng(0).integers(1000, 30000, shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def speed(path: str, threads: int) -> Iterator[Row]:
    program, session = lect.load(path), onnxruntime_session(path, threads)
    full = lect.compile(program, threads=threads)
    lengths = np.random.default_rng(0).permutation(np.arange(4, 256))[:50]

    def compare(work: str, executable: lect.Executable, shapes: list[tuple[int, int]]) -> Row:
        feeds = [feed_of(shape) for shape in shapes]
        ours, theirs = executable.run(feeds[0])["last_hidden_state"], session.run(None, feeds[0])[0]
        cosine = np.vdot(ours, theirs) / np.linalg.norm(ours) / np.linalg.norm(theirs)
        assert cosine > 0.999, f"{work}: the results differ"
        times = race(
            {
                "ours": lambda: [executable.run(feed) for feed in feeds],
                "theirs": lambda: [session.run(None, feed) for feed in feeds],
            },
            seconds=2,
            rounds=9 if len(feeds) == 1 else 3,
            pause=0.05 * (threads > 1),
        )
        return Row(work, PEER, times["ours"], times["theirs"], threads)

    for batch, length in ((1, 16), (1, 128), (8, 128)):
        yield compare(f"MiniLM {batch}x{length}", full, [(batch, length)])
    yield compare("MiniLM, 50 mixed lengths", full, [(1, int(n)) for n in lengths])
    if has_bf16():
        bf16 = lect.compile(program, precision="bf16", threads=threads)
        yield compare("MiniLM 1x128, bf16 against f32", bf16, [(1, 128)])


def fresh_process(load: str, path: str, cache: str) -> list[float]:
    command = [sys.executable, "-c", FRESH_PROCESS.format(load=load), path]
    # An installed package has its bytecode, so let this one keep it.
    env = {**os.environ, "LECT_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    printed = subprocess.check_output(command, env=env)
    return [float(number) for number in printed.split()]


def start_up(path: str) -> Iterator[Row]:
    runs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            runs.append(
                [fresh_process(c, path, cache) for c in (LOAD_OURS, LOAD_OURS, LOAD_THEIRS)]
            )
    cold, warm, theirs = (
        [*map(statistics.median, zip(*r, strict=True))] for r in zip(*runs, strict=True)
    )
    yield Row("MiniLM, import to first result, empty cache", PEER, cold[0], theirs[0])
    yield Row("MiniLM, import to first result, warm cache", PEER, warm[0], theirs[0])
    yield Row("MiniLM, peak memory while serving", PEER, warm[1], theirs[1], unit="MB")


def rows() -> Iterator[Row]:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    for threads in thread_counts():
        yield from speed(path, threads)
    if sys.platform == "linux":
        yield from start_up(path)


if __name__ == "__main__":
    for row in rows():
        print(row)
