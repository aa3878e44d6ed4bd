"""What a fresh process pays: to import lect, and to get a first result from a model of the suite.

    python benchmarks/startup.py [MODEL ...] [--exporter torchscript|dynamo]

Each model is timed with free and with fixed sizes, with an empty and with a warm cache.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from suite import MODELS, Model, selection
from timing import Row, thread_counts

REPEATS = 3

LECT_CONTEXT = "import lect; lect.IrContext.instance()"
XDSL_CONTEXT = """
from xdsl.context import Context
from xdsl.dialects import builtin, func
context = Context()
context.load_dialect(builtin.Builtin)
context.load_dialect(func.Func)
"""
LECT_MODEL = """
import lect
executable = lect.compile(lect.load(path, shapes=shapes))
results = list(executable.run(feed).values())
"""
ONNXRUNTIME_MODEL = """
import onnxruntime
onnxruntime.disable_telemetry_events()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = threads, 3
for name, size in sizes.items():
    options.add_free_dimension_override_by_name(name, size)
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
results = session.run(None, feed)
"""
TIMED = """
import json, sys, time, numpy
globals().update(json.loads(sys.argv[1]))
feed, results = dict(numpy.load("feed.npz")), []
start = time.perf_counter()
{}
print(time.perf_counter() - start)
numpy.savez("results.npz", *results)
"""


class Workspace:
    """Runs fresh processes that share a folder, which holds their inputs and lect's cache."""

    def __init__(self, folder: str, feed: dict[str, np.ndarray], **variables: object) -> None:
        self.folder, self.variables = Path(folder), json.dumps(variables)
        np.savez(self.folder / "feed.npz", **feed)

    def seconds(self, code: str) -> float:
        # An installed package has its bytecode, so let this one keep it.
        env = {"LECT_CACHE_DIR": str(self.folder / "cache"), "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", TIMED.format(code), self.variables]
        return float(subprocess.check_output(command, cwd=self.folder, env=os.environ | env))

    def results(self) -> list[np.ndarray]:
        """Those of the latest process."""
        with np.load(self.folder / "results.npz") as saved:
            return list(saved.values())

    def check(self, expected: list[np.ndarray]) -> None:
        for actual, wanted in zip(self.results(), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, atol=1e-3 * np.abs(wanted).max())


def context() -> Row:
    with tempfile.TemporaryDirectory() as folder:
        seconds = Workspace(folder, {}).seconds
        # The first turn is left out, since it may have to write bytecode.
        turns = [(seconds(LECT_CONTEXT), seconds(XDSL_CONTEXT)) for _ in range(8)][1:]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    return Row("import and make a context, after NumPy", "xDSL", ours, theirs)


def first_result(model: Model, exporter: str, fixed: bool) -> list[Row]:
    """The rows for an empty cache, which is timed once, and for a warm one."""
    feed, threads = model.inputs(), thread_counts()[-1]
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(
            folder,
            feed,
            path=str(model.path(exporter)),
            shapes=model.shapes() if fixed else None,
            sizes=model.examples[0] if fixed else {},
            threads=threads,
        )
        workspace.seconds(ONNXRUNTIME_MODEL)  # Also brings the file into the page cache.
        expected = workspace.results()
        empty = workspace.seconds(LECT_MODEL)
        workspace.check(expected)
        turns = [[*map(workspace.seconds, (ONNXRUNTIME_MODEL, LECT_MODEL))] for _ in range(REPEATS)]
        workspace.check(expected)
    theirs, warm = map(statistics.median, zip(*turns, strict=True))
    work = f"{model.title} ({exporter}), {'fixed' if fixed else 'free'} sizes"
    return [
        Row(f"{work}, {cache} cache", "ONNX Runtime", ours, theirs, threads)
        for cache, ours in (("empty", empty), ("warm", warm))
    ]


def rows() -> Iterator[Row]:
    yield context()
    for model in MODELS.values():
        for fixed in False, True:
            yield from first_result(model, "torchscript", fixed)


def main() -> None:
    models, exporters, _ = selection(__doc__)
    print(context(), flush=True)
    for exporter in exporters:
        times = []
        for model in models:
            found = [row for fixed in (False, True) for row in first_result(model, exporter, fixed)]
            print(*found, sep="\n", flush=True)
            times.append([row.ours for row in found])
        means = map(statistics.geometric_mean, zip(*times, strict=True))
        summary = "free sizes {:.3g} s empty, {:.3g} s warm; fixed sizes {:.3g} s, {:.3g} s"
        print(f"Geometric means ({exporter}): {summary.format(*means)}")


if __name__ == "__main__":
    main()
