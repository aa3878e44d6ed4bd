"""Small models with free sizes, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnx_runtime

import lect
import lect_onnx

RANDOM = np.random.default_rng(0)


def graph(text, opset=18, **weights):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]> g '
    model = onnx.parser.parse_model(header + text)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def assert_same(actual, expected, atol=2e-5):
    assert isinstance(actual, list) == isinstance(expected, list)
    if isinstance(expected, list):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, atol)
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=atol, strict=True)


def agrees(model, *feeds, target=None, atol=2e-5):
    """One executable of `lect.compile` serves all the feeds. A tuple stands for random floats."""
    executable = lect.compile(lect_onnx.from_model(model), target)
    for feed in map(arrays, feeds):
        assert_same([*executable.run(feed).values()], onnx_runtime.run(model, feed), atol)
    return executable


def session_agrees(model, *feeds):
    session = lect_onnx.InferenceSession(model.SerializeToString())
    for feed in map(arrays, feeds):
        assert_same(session.run(None, feed), onnx_runtime.run(model, feed))
    return session


def arrays(feed):
    return {name: floats(*x) if isinstance(x, tuple) else x for name, x in feed.items()}
