"""`lect_onnx.InferenceSession` beside ONNX Runtime's."""

import dataclasses

import numpy as np
import onnx
import onnx_runtime
import pytest

import lect
import lect_onnx

from .free_models import floats, graph, session_agrees

GAIN = (
    "(float[n, ?] x, float gain) => (float[n, ?] y, int64[2] s) { y = Mul(x, gain) s = Shape(x) }"
)


@pytest.fixture
def compilations(monkeypatch):
    made, compile = [], lect.compile

    def spy(program, *options, **keywords):
        made.extend([options] if options else [])  # The importer folds constants without any.
        return compile(program, *options, **keywords)

    monkeypatch.setattr(lect, "compile", spy)
    return made


def test_it_describes_a_model_as_onnx_runtime_does(tmp_path):
    model = graph(GAIN, gain=np.float32(2))
    model.producer_name, model.doc_string, model.graph.doc_string = "test", "model", "graph"
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    onnx.save(model, tmp_path / "m.onnx")
    ours, theirs = lect_onnx.InferenceSession(tmp_path / "m.onnx"), onnx_runtime.session(model)
    for method in "get_inputs", "get_outputs", "get_overridable_initializers":
        expected = [(arg.name, arg.type, arg.shape) for arg in getattr(theirs, method)()]
        assert [*map(dataclasses.astuple, getattr(ours, method)())] == expected
    for name, value in dataclasses.asdict(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)


def test_lists_names_and_threads(compilations):
    options = pytest.importorskip("onnxruntime").SessionOptions()
    options.intra_op_num_threads = 3
    content = graph(GAIN, gain=np.float32(2)).SerializeToString()
    session = lect_onnx.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    shape, y = session.run(["s", "y"], {"x": [[1, 2.5]]})
    np.testing.assert_array_equal(y, np.float32([[2, 5]]), strict=True)
    assert (shape.tolist(), compilations) == ([1, 2], [(None, "full", 3)])


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (["z"], {"x": [[1]]}, "no output 'z'; they are y, s"),
        (None, {"x": [[1]], "z": 1}, "no input 'z'"),
        (None, {}, r"\['x'\] are missing"),
        (None, {"x": np.ones((1, 1))}, "dtype float32"),
        (None, {"x": [1]}, "must have shape"),
    ],
)
def test_a_bad_call(names, feed, message):
    session = lect_onnx.InferenceSession(graph(GAIN, gain=np.float32(2)).SerializeToString())
    with pytest.raises(lect.InputError, match=message):
        session.run(names, feed)


GUARDED_SQUEEZE = """(float[b, t] x) => (y) {
    shape = Shape(x)  length = Gather(shape, one)  is_one = Equal(length, one)
    y = If(is_one) <then_branch = a () => (s) { s = Squeeze(x, one) },
                    else_branch = b () => (t) { t = Identity(x) }> }"""
TWO_TOWERS = "(float[n, 4] a, float[n, 4] b) => (y) { y = Gemm<transB = 1>(a, b) }"


@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        (GUARDED_SQUEEZE, [{"x": shape} for shape in [(2, 1), (2, 3), (5, 1), (1, 7)]]),
        (
            "(float[b, t] x) => (y) { y = Squeeze(x) }",
            [{"x": (n, t)} for n in (2, 3) for t in (4, 1)],
        ),
        (
            "(float[] x) => (y) { y = Neg(x) }",
            [{"x": shape} for shape in [(2,), (2, 3), (5,), (1, 1)]],
        ),
        (TWO_TOWERS, [{"a": (m, 4), "b": (n, 4)} for m, n in [(2, 2), (3, 1), (2, 5), (4, 4)]]),
        (
            GAIN,
            [{"x": (2, 3)}, {"x": (2, 3), "gain": ()}, {"x": (1, 2), "gain": ()}, {"x": (1, 1)}],
        ),
    ],
    ids=["if", "squeeze", "no rank", "one name", "initializer"],
)
def test_a_call_that_breaks_an_assumption_costs_one_more_compilation(text, feeds, compilations):
    session_agrees(graph(text, one=[1], gain=np.float32(2)), *feeds, *feeds)
    assert len(compilations) == 2


def test_load_says_what_to_pin():
    advice = r"shapes=\{'x': \[None, \.\.\.\]\}\), or use lect_onnx.InferenceSession"
    with pytest.raises(lect_onnx.UnsupportedError, match=advice):
        lect_onnx.from_model(graph(GUARDED_SQUEEZE, one=[1]))
    squeeze = lect.compile(lect_onnx.from_model(graph("(float[2, t] x) => (y) { y = Squeeze(x) }")))
    with pytest.raises(lect.LectError, match=advice):
        squeeze(floats(2, 1))
    towers, a, b = graph(TWO_TOWERS), floats(3, 4), floats(1, 4)
    with pytest.raises(lect.InputError, match=r"where n is 3(?s:.*)shapes="):
        lect.compile(lect_onnx.from_model(towers))(a, b)
    apart = lect_onnx.from_model(towers, shapes={"a": ("m", 4), "b": ("n", 4)})
    np.testing.assert_allclose(lect.compile(apart)(a, b), a @ b.T, atol=1e-5)
    fed = lect_onnx.from_model(graph(GAIN, gain=np.float32(2)), shapes={"gain": ()})
    assert list(fed.inputs) == ["x", "gain"]
