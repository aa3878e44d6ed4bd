"""MiniLM on the C target of examples/lect-c, beside the cpu target, on one thread."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from suite import MODELS
from timing import Row, race

import lect


def rows() -> Iterator[Row]:
    sys.path.append(str(Path(__file__).parents[1] / "examples/lect-c/src"))
    ctx, model = lect.IrContext([importlib.import_module("lect_c")]), MODELS["minilm"]
    program = lect.load(model.path(), ctx=ctx)
    compiled = {target: lect.compile(program, target, threads=1) for target in ("c", "cpu")}
    for length in 16, 128:
        feed = model.inputs({"batch": 1, "length": length})
        calls = {target: partial(each.run, feed) for target, each in compiled.items()}
        np.testing.assert_allclose(*[[*call().values()] for call in calls.values()], atol=1e-4)
        times = race(calls, seconds=3)
        yield Row(f"MiniLM 1x{length} as C", "the cpu target", times["c"], times["cpu"])


if __name__ == "__main__":
    for row in rows():
        print(row, flush=True)
