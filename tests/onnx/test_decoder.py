"""A decoder that torch exported with past keys and values, in a session."""

import warnings

import numpy as np
import onnx_runtime
import pytest

import lect

STATE = {f"past.{k}": f"present.{k}" for k in range(4)}


def export(path, dynamo=False):
    torch, transformers = map(pytest.importorskip, ["torch", "transformers"])
    from architectures import Decoder
    from export import Positional, seed_weights

    config = transformers.LlamaConfig(
        vocab_size=200,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    torch.manual_seed(0)
    module = Positional(Decoder(transformers.LlamaForCausalLM(config))).eval()
    tokens, mask = torch.ones(2, 3, dtype=torch.int64), torch.ones(2, 10, dtype=torch.int64)
    example = tokens, mask, tokens.cumsum(1), *(torch.randn(2, 2, 7, 16) for _ in STATE)
    new = {0: "batch", 1: "new"}
    free = {"tokens": new, "mask": {0: "batch", 1: "total"}, "positions": new}
    free |= {name: {0: "batch", 2: "past"} for name in STATE}
    names = {"input_names": list(free), "output_names": ["logits", *STATE.values()]}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        seed_weights(module, example)
        sizes = {"dynamic_shapes": (tuple(free.values()),)} if dynamo else {"dynamic_axes": free}
        torch.onnx.export(module, example, path, opset_version=18, dynamo=dynamo, **sizes, **names)


@pytest.mark.slow
@pytest.mark.xdist_group("torch")
def test_a_session_gives_the_tokens_that_onnx_runtime_does(tmp_path):
    export(path := tmp_path / "decoder.onnx")
    executable = lect.compile(lect.load(path), "cpu", state=STATE)
    caches = {executable.plan.program.inputs[name] for name in STATE}
    written = {value for launch in executable.plan.launches for value in launch.outputs}
    # The caches are updated in place, and nothing else that is written has their axes.
    shapes = {value: [*map(str, value.type.shape)] for value in written}
    assert {v for v, shape in shapes.items() if "16" in shape and "past" in str(shape)} == caches
    session, oracle = executable.session(), onnx_runtime.session(path)
    past = dict.fromkeys(STATE, np.zeros((2, 2, 0, 16), np.float32))
    tokens, total, chosen = np.int64([[5, 7, 9, 11, 13], [1, 2, 3, 4, 5]]), 0, set()
    for _ in range(30):
        positions = np.tile(total + np.arange(tokens.shape[1]), (2, 1))
        total += tokens.shape[1]
        feed = {"tokens": tokens, "mask": np.ones((2, total), np.int64), "positions": positions}
        logits = session.run(feed)["logits"]
        expected, *presents = oracle.run(None, feed | past)
        np.testing.assert_allclose(logits, expected, atol=1e-4)
        past, tokens = dict(zip(STATE, presents, strict=True)), expected[:, -1:].argmax(-1)
        np.testing.assert_array_equal(logits[:, -1:].argmax(-1), tokens)
        chosen.update(tokens.ravel())
    assert len(chosen) > 10
    for name, array in session.state.items():
        np.testing.assert_allclose(array, past[name], atol=1e-4)


@pytest.mark.slow
@pytest.mark.xdist_group("torch")
@pytest.mark.parametrize("dynamo", [False, True])
def test_attention_reads_the_caches_themselves_and_no_matrix_of_masks(tmp_path, dynamo):
    pytest.importorskip("onnxscript")
    export(path := tmp_path / "decoder.onnx", dynamo)
    executable = lect.compile(lect.load(path), "cpu")
    found = [op for op in executable.program if op.name == "nn.attention"]
    presents = [executable.program.outputs[name] for name in STATE.values()]
    assert [x for op in found for x in op.operands[1:3]] == presents
    assert all(1 in (1, 1, *x.type.shape)[-2:] for op in found for x in op.operands[3:])
    # The newer exporter masks with a finite number, so its padding attends to later keys too.
    assert [op.attribute("causal") for op in found] == [not dynamo] * 2
    random = np.random.default_rng(0)
    for new, past in (1, 70), (40, 0):
        feed = {name: random.standard_normal((2, 2, past, 16), np.float32) for name in STATE}
        tokens, mask = random.integers(200, size=(2, new)), np.arange(past + new) >= [[0], [5]]
        feed |= {"tokens": tokens, "positions": tokens % 50, "mask": mask.astype(np.int64)}
        expected = onnx_runtime.run(path, feed)[0]
        np.testing.assert_allclose(executable.run(feed)["logits"], expected, atol=1e-4)
