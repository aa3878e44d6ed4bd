"""The model suite beside ONNX Runtime and OpenVINO, in f32.

    python benchmarks/runtimes.py [MODEL ...] [--exporter torchscript|dynamo] [--threads N]

Each model is compiled with free sizes, and checked against ONNX Runtime at both of its shapes.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from suite import MODELS, Model, selection
from timing import Row, onnxruntime_session, openvino_request, race, thread_counts

import lect


def contestants(
    path: Path, feed: Mapping[str, Any], threads: int, with_openvino: bool = True
) -> dict[str, Callable[..., Any]]:
    """Each takes a feed, and gives the outputs in order. OpenVINO is told the sizes of `feed`."""
    executable = lect.compile(lect.load(path), threads=threads)
    runs = {
        "lect": lambda feed: [*executable.run(feed).values()],
        "ONNX Runtime": partial(onnxruntime_session(str(path), threads).run, None),
    }
    if with_openvino:
        infer = openvino_request(path, feed, threads).infer
        runs["OpenVINO"] = lambda feed: infer(
            feed, share_inputs=True, share_outputs=True
        ).to_tuple()
    return runs


def against_the_fastest(
    work: str, runs: Mapping[str, Callable[..., Any]], feed: Any, threads: int
) -> Row:
    calls = {name: partial(run, feed) for name, run in runs.items()}
    times = race(calls, seconds=1.5, rounds=5, pause=0.25 * (threads > 1))
    ours, peer = times.pop("lect"), min(times, key=times.__getitem__)
    return Row(work, peer, ours, times[peer], threads)


def compare(model: Model, exporter: str, threads: int) -> Row:
    runs = contestants(model.path(exporter), model.inputs(), threads)
    for feed in map(model.inputs, model.examples):
        for ours, theirs in zip(runs["lect"](feed), runs["ONNX Runtime"](feed), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max())
    return against_the_fastest(model.title, runs, model.inputs(), threads)


def with_mean(rows: Iterable[Row]) -> Iterator[Row]:
    seen = []
    for row in rows:
        seen.append(row)
        yield row
    ours, theirs = (
        statistics.geometric_mean(getattr(row, f) for row in seen) for f in ("ours", "theirs")
    )
    yield Row(
        f"geometric mean of {len(seen)} models",
        "the faster of the two",
        ours,
        theirs,
        seen[0].threads,
    )


def rows() -> Iterator[Row]:
    for threads in thread_counts():
        yield from with_mean(compare(model, "torchscript", threads) for model in MODELS.values())


if __name__ == "__main__":
    models, exporters, counts = selection(__doc__)
    for exporter in exporters:
        for threads in counts:
            for row in with_mean(compare(model, exporter, threads) for model in models):
                print(row, flush=True)
