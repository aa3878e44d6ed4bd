"""A real transformer with quantised weights, and one that was exported in int8."""

import numpy as np
import onnx
import onnx_runtime
import pytest

import lect
from lect_integer import QuantizeWeights

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("quantised minilm")]

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The ferry leaves the harbour at half past seven.",
    "She repotted the basil and moved it to the kitchen window.",
    "Interest rates rose for the third time this year.",
    "A compiler turns source text into machine instructions.",
    "Could you recommend a quiet hotel near the station?",
    "The goalkeeper saved two penalties in the final.",
    "Vaccines train the immune system to recognise a virus.",
    "I forgot my password and cannot sign in.",
    "Glaciers carved these valleys during the last ice age.",
    "Simmer the lentils for twenty minutes, then add salt.",
    "The jury could not agree on a verdict.",
    "He practises the cello every morning before work.",
    "Our parcel arrived late, and the box was damaged.",
    "Light from the nearest star takes four years to reach us.",
    "The museum is closed on Mondays.",
    "Why does my cat sleep all day?",
    "Parliament passed the budget after a long debate.",
    "Heavy snow is expected in the mountains tonight.",
    "This novel follows three generations of a fishing family.",
    "Tighten the bolts before you lower the car.",
]


@pytest.fixture(scope="module")
def feed(download):
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer.from_file(str(download(MODEL, "tokenizer.json")))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(SENTENCES)
    ids = np.array([sentence.ids for sentence in encoded], np.int64)
    mask = np.array([sentence.attention_mask for sentence in encoded], np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}


def cosines(states, others, feed):
    a, b = ((x * feed["attention_mask"][..., None]).sum(1) for x in (states, others))
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize(
    ("bits", "summary", "cosine", "shrinking"), [(8, np.min, 0.999, 3.4), (4, np.mean, 0.96, 6)]
)
def test_quantised_weights_keep_the_embeddings(
    bits, summary, cosine, shrinking, feed, download, tmp_path
):
    path, quantize = download(MODEL, "onnx/model.onnx"), QuantizeWeights(bits=bits, group=32)
    program = lect.load(path)
    lect.apply_passes(program, [quantize])
    report = quantize.report
    assert len(report.layers) == 36
    assert report.bytes_before >= shrinking * report.bytes_after

    (states,) = lect.compile(program).run(feed).values()
    assert summary(cosines(states, *onnx_runtime.run(path, feed), feed)) >= cosine

    lect.save(program, tmp_path / "small.mlir")
    (weights,) = tmp_path.glob("*.safetensors")
    assert weights.stat().st_size < path.stat().st_size - report.bytes_before + report.bytes_after
    (again,) = lect.compile(lect.load(tmp_path / "small.mlir")).run(feed).values()
    assert again.tobytes() == states.tobytes()


def test_the_int8_model_agrees_with_onnx_runtime(feed, download):
    path = download(MODEL, "onnx/model_quantized.onnx")
    executable = lect.compile(lect.load(path))
    assert executable.host_ops == ()
    (states,) = executable.run(feed).values()
    # A last bit that differs can move a level, and later layers make more of it.
    assert cosines(states, *onnx_runtime.run(path, feed), feed).min() > 0.99


def test_every_integer_product_of_the_int8_model_is_exact(feed, download):
    path = download(MODEL, "onnx/model_quantized.onnx")
    graph, program = onnx.load(path).graph, lect.load(path)
    known = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.op_type == "MatMulInteger"]
    names = {name for node in nodes for name in (*node.input, *node.output)} - known.keys()
    lect.apply_passes(program, [], fetch=sorted(names))
    known |= lect.compile(program).run({name: x[:2] for name, x in feed.items()})
    assert len(nodes) == 36
    for node in nodes:
        a, b, a_zero, b_zero = (known[name].astype(float) for name in node.input)
        np.testing.assert_array_equal(known[node.output[0]], (a - a_zero) @ (b - b_zero))
