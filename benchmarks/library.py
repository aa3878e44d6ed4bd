"""Built libraries, called from C: beside the JIT, and from the start beside ONNX Runtime."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from driver import RUN, RUN_SESSION, Driver, compile_driver
from huggingface_hub import hf_hub_download
from language_model import TOKENS, gguf_file
from minilm import FRESH_PROCESS, LOAD_THEIRS, feed_of
from suite import MODELS
from timing import Row

import lect

ROUNDS = 15


def compare(work: str, jit, driver: Driver, feed: dict[str, np.ndarray], request: int) -> Row:
    ours, theirs = [], []
    for _ in range(ROUNDS):
        for _ in range(2):  # The first of each turn fills the caches.
            outputs = driver.run([*feed.values()], request)
        for _ in range(2):
            start = time.perf_counter()
            expected = jit.run(feed)
        theirs.append(time.perf_counter() - start)
        ours.append(driver.seconds)
        assert all(map(np.array_equal, outputs, expected.values())), f"{work}: the bits differ"
    return Row(f"{work}, from C", "lect's JIT", *map(statistics.median, (ours, theirs)))


def first_result(model: str, program: Path, library: Path, feed: dict[str, np.ndarray]) -> Row:
    """The peer's time leaves out Python's start and its own import."""
    script = "import onnxruntime" + FRESH_PROCESS.format(load=LOAD_THEIRS)
    ours, theirs = [], []
    for _ in range(5):
        start = time.perf_counter()
        with Driver([program], library) as driver:
            driver.run([*feed.values()])
            ours.append(time.perf_counter() - start)
        theirs.append(
            float(subprocess.check_output([sys.executable, "-c", script, model]).split()[0])
        )
    work = "MiniLM 1x128, a C program's start to its first result"
    return Row(work, "ONNX Runtime", *map(statistics.median, (ours, theirs)))


def rows() -> Iterator[Row]:
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    cases = [
        ("MiniLM 1x128", minilm, "full", feed_of((1, 128))),
        ("detector 640x640", MODELS["detector"].path(), "full", MODELS["detector"].inputs()),
        ("SmolLM2 in Q4_0, a token", gguf_file("Q4_0"), "int8", {"tokens": TOKENS[:1]}),
    ]
    with tempfile.TemporaryDirectory() as folder:
        program, library = compile_driver(Path(folder, "driver")), Path(folder, "model.so")
        for work, path, precision, feed in cases:
            lect.build(model := lect.load(path), library, precision=precision)
            jit = lect.compile(model, precision=precision, threads=1)
            jit, request = (jit.session(), RUN_SESSION) if jit.state else (jit, RUN)
            with Driver([program], library) as driver:
                yield compare(work, jit, driver, feed, request)
            if path == minilm:
                yield first_result(path, program, library, feed)
                print(f"MiniLM's library has {library.stat().st_size:,} bytes")


if __name__ == "__main__":
    for row in rows():
        print(row, flush=True)
