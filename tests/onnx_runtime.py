"""ONNX Runtime as an oracle: on one thread, without its graph optimisations, which have faults."""

import onnx
import pytest


def session(model):
    """A session for a `ModelProto` or a path."""
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return runtime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, inputs):
    return session(model).run(None, inputs)
