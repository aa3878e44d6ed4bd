"""Convolution networks against ONNX Runtime, and bf16 against full precision."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from models import random_inputs, with_random_weights
from timing import Row, onnxruntime_session, race

import lect

NETWORKS = {"resnet50": "ResNet-50", "shufflenet": "ShuffleNet", "squeezenet": "SqueezeNet"}


def load(name):
    """A network as lect's program and as a file's bytes, and its inputs.

    The last softmax is left off: it would hide wrong logits from the comparison.
    """
    model = with_random_weights(name)
    if model.graph.node[-1].op_type == "Softmax":
        model.graph.output[0].name = model.graph.node.pop().input[0]
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        return lect.load(path), model.SerializeToString(), random_inputs(model)


def cosine(a, b):
    a, b = (np.ravel(v).astype(np.float64) for v in (a, b))
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def compare(name, threads):
    program, data, feed = load(name)
    full, session = lect.compile(program, threads=threads), onnxruntime_session(data, threads)
    (expected,), inputs = session.run(None, feed), list(feed.values())
    np.testing.assert_allclose(full(*inputs), expected, atol=1e-4 * np.abs(expected).max())
    contestants = {"full": lambda: full(*inputs), "peer": lambda: session.run(None, feed)}
    if name == "resnet50":
        narrow = lect.compile(program, threads=threads, precision="bf16")
        assert cosine(narrow(*inputs), expected) >= 0.999
        contestants["bf16"] = lambda: narrow(*inputs)
    times = race(contestants, seconds=1.5, pause=0.03 * (threads > 1))
    yield Row(NETWORKS[name], "ONNX Runtime", times["full"], times["peer"], threads)
    if "bf16" in times:
        yield Row(f"{NETWORKS[name]} in bf16", "lect in f32", times["bf16"], times["full"], threads)


def rows(names=NETWORKS):
    for name in names:
        for threads in sorted({1, os.cpu_count() or 1}):
            yield from compare(name, threads)


if __name__ == "__main__":
    for row in rows(sys.argv[1:] or NETWORKS):
        print(row, flush=True)
