"""Models written in ONNX's text syntax, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import pytest

import lect
import lect_onnx


def parse(text, opset=18, domains=()):
    imports = ", ".join([f'"" : {opset}', *(f'"{domain}" : 1' for domain in domains)])
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")


def oracle(model):
    """A session for a model or its path, with the optimisations off: they have their own faults."""
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return runtime.InferenceSession(source, options)


def check(model, *calls, rtol=1e-5):
    """Compiles a model once for each target, and compares each call. Gives it for the `cpu`."""
    program, session = lect_onnx.from_model(model), oracle(model)
    program.verify()
    for target in "reference", "cpu":
        executable = lect.compile(program, target=target)
        for arrays in calls:
            inputs = dict(zip(executable.inputs, map(np.asarray, arrays), strict=True))
            outputs = executable.run(inputs).values()
            for actual, expected in zip(outputs, session.run(None, inputs), strict=True):
                np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-6, strict=True)
    return executable


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
