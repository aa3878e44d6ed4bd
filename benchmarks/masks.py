"""Select on a million floats with a random mask, which defeats a kernel that branches.

It needs MNN, which is in the dependency group `benchmarks`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import MNN.expr
import numpy as np
from single_ops import onnxruntime_op
from timing import Row, race, thread_counts

import lect
import lect_nn_ops as nn
from lect.testing import random_tensor

COUNT = 1_000_000


def mnn_select(mask: np.ndarray, a: np.ndarray, b: np.ndarray, threads: int) -> Callable:
    """The operands are copied in once, with the mask as the int32 that MNN's kernel takes."""
    expr = MNN.expr
    expr.set_thread_number(threads)
    operands = [
        expr.const(array, [COUNT], expr.NCHW, dtype)
        for array, dtype in [(mask.astype(np.int32), expr.int), (a, expr.float), (b, expr.float)]
    ]

    def run() -> np.ndarray:
        run.result = expr.select(*operands)  # It owns the memory that `read` lends.
        return run.result.read()

    return run


def rows() -> Iterator[Row]:
    inputs = random_tensor(COUNT, "bool"), *(random_tensor(COUNT, seed=k) for k in (1, 2))
    program = lect.trace(lambda *operands: nn.select(*operands), *inputs)
    for threads in thread_counts():
        session, feed = onnxruntime_op("Where", inputs, threads)
        contestants = {
            "lect": functools.partial(lect.compile(program, "cpu", threads=threads), *inputs),
            "NumPy": functools.partial(np.where, *inputs),
            "ONNX Runtime": lambda session=session, feed=feed: session.run(None, feed)[0],
            "MNN": mnn_select(*inputs, threads),
        }
        for run in contestants.values():
            np.testing.assert_array_equal(run(), np.where(*inputs))
        times = race(contestants, pause=0.05 * (threads > 1))
        ours = times.pop("lect")
        for peer, theirs in times.items():
            yield Row("select, 1M floats", peer, ours, theirs, threads)


if __name__ == "__main__":
    for row in rows():
        print(row)
