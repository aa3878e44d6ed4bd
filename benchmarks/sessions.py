"""What a step of a session costs, as its state gets longer and as it has more tensors."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from timing import Row, onnxruntime_session

import lect
from lect.testing import random_tensor

STEPS, ROUNDS = 20, 15
ROW = random_tensor((1, 4, 1, 16))


def appending(count: int) -> lect.Program:
    """Appends a row to each of `count` caches, and reads that row back."""
    ctx = lect.IrContext.instance()
    cache = ctx.foundation.tensor_type([1, 4, "length", 16], np.float32)
    row = ctx.foundation.tensor_type(ROW.shape, np.float32)
    program = lect.Program.create(ctx, {"x": row} | {f"past{k}": cache for k in range(count)})
    with program.builder():
        y, *caches = map(lect.Tensor, program.inputs.values())
        for at, past in enumerate(caches):
            caches[at] = np.concatenate([past, y], axis=2)
            y = -caches[at][:, :, past.shape[2] :]
    state = {f"past{k}": f"present{k}" for k in range(count)}
    program.set_outputs([y.value, *(cache.value for cache in caches)], ["y", *state.values()])
    program.state = state
    return program


def stepping(program: lect.Program, length: int) -> Callable[[], Callable[[], Any]]:
    """Gives a function that starts a session with `length` rows, and gives its step."""
    past = random_tensor((1, 4, length, 16))

    def start() -> Callable[[], Any]:
        # An executable remembers the sizes that it has seen, and a real step's are always new.
        executable = lect.compile(program, "cpu", threads=1)
        session = executable.session(dict.fromkeys(executable.state, past))
        return lambda: session.run({"x": ROW})["y"]

    return start


def feeding_back(program: lect.Program, length: int) -> Callable[[], Callable[[], Any]]:
    """The same for ONNX Runtime, whose caller passes the state back in."""
    with tempfile.TemporaryDirectory() as folder:
        lect.save(program, path := Path(folder, "step.onnx"))
        peer = onnxruntime_session(str(path), 1)
    past, names = random_tensor((1, 4, length, 16)), list(program.state)

    def start() -> Callable[[], Any]:
        feed = {"x": ROW} | dict.fromkeys(names, past)

        def step() -> Any:
            y, *presents = peer.run(None, feed)
            feed.update(zip(names, presents, strict=True))
            return y

        return step

    return start


def seconds(*starts: Callable[[], Callable[[], Any]]) -> list[float]:
    """A step's median time. Each round has new sessions, as steps make the state longer."""
    taken: list[list[float]] = [[] for _ in starts]
    for _ in range(ROUNDS):
        for start, times in zip(starts, taken, strict=True):
            step = start()
            np.testing.assert_array_equal(abs(step()), abs(ROW))
            for _ in range(STEPS):
                before = time.perf_counter()
                step()
                times.append(time.perf_counter() - before)
    return list(map(statistics.median, taken))


def rows() -> Iterator[Row]:
    one = appending(1)
    long, short = seconds(stepping(one, 100_000), stepping(one, 100))
    yield Row("append a row to 100,000, and read it", "lect, at 100 rows", long, short)
    many = appending(60)
    ours, theirs = seconds(stepping(many, 100), feeding_back(many, 100))
    yield Row("append a row to each of 60 caches of 100", "ONNX Runtime", ours, theirs)


if __name__ == "__main__":
    for row in rows():
        print(row)
