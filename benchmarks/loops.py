"""ONNX's Loop and Scan on 10,000 small steps, where what counts is the cost of an iteration."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from timing import Row, onnxruntime_session, race

import lect
import lect_onnx
from lect.testing import random_tensor

STEPS, WIDTH = 10_000, 16

HEADER = '<ir_version: 9, opset_import: ["": 19]>'

LOOP = """g (int64 count, float[16] start, float[16] gain) => (float[16] last, float[?] sums)
    <bool go = {1}, float limit = {1e6}> {
    last, sums = Loop(count, go, start) <body = b (int64 i, bool c, float[16] h)
        => (bool more, float[16] next, float sum) {
            scaled = Mul(h, gain)  next = Add(scaled, start)
            sum = ReduceSum<keepdims = 0>(next)  more = Less(sum, limit)
        }>
}"""

SCAN = """g (float[1, 16] start, float[t, 1, 16] xs, float[16, 16] w)
    => (float[1, 16] last, float[t, 1, 16] ys) {
    last, ys = Scan(start, xs) <num_scan_inputs = 1, body = b (float[1, 16] h, float[1, 16] x)
        => (float[1, 16] next, float[1, 16] y) {
            mixed = MatMul(h, w)  sum = Add(mixed, x)  next = Tanh(sum)  y = Identity(next)
        }>
}"""


def compare(work: str, text: str, feed: dict[str, Any]) -> Row:
    model = onnx.parser.parse_model(HEADER + text)
    executable = lect.compile(lect_onnx.from_model(model), "cpu", threads=1)
    session = onnxruntime_session(model.SerializeToString(), 1)
    contestants = {
        "ours": lambda: list(executable.run(feed).values()),
        "theirs": lambda: session.run(None, feed),
    }
    for ours, theirs in zip(*(run() for run in contestants.values()), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
    return Row(work, "ONNX Runtime", *race(contestants).values())


def rows() -> Iterator[Row]:
    start, gain = random_tensor(WIDTH), np.linspace(0.1, 0.9, WIDTH, dtype=np.float32)
    feed = {"count": np.array(STEPS), "start": start, "gain": gain}
    yield compare("Loop with a condition, 10,000 steps", LOOP, feed)
    xs, w = random_tensor((STEPS, 1, WIDTH), seed=1), random_tensor((WIDTH, WIDTH), seed=2) / 8
    feed = {"start": start[None], "xs": xs, "w": w}
    yield compare("Scan of a recurrent cell, 10,000 steps", SCAN, feed)


if __name__ == "__main__":
    for row in rows():
        print(row)
