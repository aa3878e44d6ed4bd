"""What a call costs when the program does next to nothing: the sum of two vectors of four."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from single_ops import onnxruntime_op
from timing import Row, race, thread_counts

import lect
from lect.testing import random_tensor


def compare(threads: int) -> Iterator[Row]:
    a, b = (random_tensor(4, seed=k) for k in (1, 2))
    executable = lect.compile(lect.trace(lambda a, b: a + b, a, b), "cpu", threads=threads)
    bound = executable.bind([a, b], [ours := np.zeros_like(a)])
    session, feed = onnxruntime_op("Add", [a, b], threads)
    binding, theirs, names = session.io_binding(), np.zeros_like(a), ["y0"]
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y0", "cpu", 0, theirs.dtype, theirs.shape, theirs.ctypes.data)
    times = race(
        {
            "call": lambda: executable(a, b),
            "bound": bound.run,
            "run": lambda: session.run(names, feed),
            "run_with_iobinding": lambda: session.run_with_iobinding(binding),
        },
        rounds=15,
    )
    for result in (executable(a, b), ours, theirs):
        np.testing.assert_array_equal(result, a + b)
    yield Row("a call of a tiny program", "ONNX Runtime", times["call"], times["run"], threads)
    for peer, key in ("ONNX Runtime", "run"), ("ONNX Runtime, bound too", "run_with_iobinding"):
        yield Row("a bound run of a tiny program", peer, times["bound"], times[key], threads)


def rows() -> Iterator[Row]:
    for threads in thread_counts():
        yield from compare(threads)


if __name__ == "__main__":
    for row in rows():
        print(row)
