"""Convolution networks against ONNX Runtime."""

import functools
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from models import random_inputs, with_random_weights
from timing import Row, has_bf16, onnxruntime_session, race, thread_counts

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


def compare(name):
    program, data, feed = load(name)
    precisions = ["full", "bf16"] if name == "resnet50" and has_bf16() else ["full"]
    for threads in thread_counts():
        session = onnxruntime_session(data, threads)
        theirs = functools.partial(session.run, None, feed)
        (expected,) = theirs()
        for precision in precisions:
            executable = lect.compile(program, threads=threads, precision=precision)
            ours = functools.partial(executable, *feed.values())
            if precision == "full":
                np.testing.assert_allclose(ours(), expected, atol=1e-4 * np.abs(expected).max())
            assert cosine(ours(), expected) >= 0.999
            times = race({"ours": ours, "theirs": theirs}, seconds=1.5, pause=0.05 * (threads > 1))
            work = NETWORKS[name] + ("" if precision == "full" else ", bf16 against f32")
            yield Row(work, "ONNX Runtime", times["ours"], times["theirs"], threads)


def rows(names=NETWORKS):
    for name in names:
        yield from compare(name)


if __name__ == "__main__":
    for row in rows(sys.argv[1:] or NETWORKS):
        print(row, flush=True)
