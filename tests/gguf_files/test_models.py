"""Language models from GGUF files, against transformers."""

import argparse
import io

import gguf
import numpy as np
import pytest
from to_gguf import convert

import lect

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}
SCALED = {"factor": 4.0, "original_max_position_embeddings": 16, "rope_theta": 500.0}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED}
LINEAR = {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}


def round_weights(model, format):
    format = gguf.GGMLQuantizationType[format]
    for weights in model.parameters():
        if weights.ndim == 2:
            rounded = gguf.dequantize(gguf.quantize(weights.detach().numpy(), format), format)
            weights.data = torch.tensor(rounded)


def their_logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor(tokens)[None]).logits[0].numpy()


def assert_near(logits, expected, share):
    assert logits.shape == expected.shape
    assert np.abs(logits - expected).max() <= share * np.ptp(expected)


def small_model(path, family, format, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SMALL, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weights in model.parameters():  # Norms and biases too, and enough for peaked attention.
        weights.data += 0.2 * torch.randn_like(weights)
    model.save_pretrained(path.parent)
    convert(path.parent, path, format)
    round_weights(model, format)
    return model


@pytest.mark.parametrize(
    ("family", "format", "target", "settings"),
    [
        ("llama", "F32", "reference", {"rope_parameters": LLAMA3, "attention_bias": True}),
        ("llama", "BF16", "reference", {"rope_parameters": LINEAR}),
        ("qwen2", "F16", "reference", {"rope_parameters": {"rope_type": "yarn", **SCALED}}),
        pytest.param("qwen2", "Q4_0", "cpu", {"tie_word_embeddings": True}, marks=pytest.mark.slow),
        ("qwen3", "Q8_0", "cpu", {"head_dim": 32}),
    ],
)
def test_small_models_agree(family, format, target, settings, tmp_path):
    model = small_model(path := tmp_path / "model.gguf", family, format, **settings)
    tokens = np.random.default_rng(0).integers(96, size=40)
    expected = their_logits(model, tokens)
    executable = lect.compile(lect.load(path), target)
    assert not executable.host_ops or target == "reference"
    session = executable.session()
    for start, end in (0, 21), (21, 22), (22, 25), (25, 40):
        assert_near(session.run({"tokens": tokens[start:end]})["logits"], expected[end - 1], 1e-5)
    whole = lect.compile(lect.load(path, cache="f2", all_logits=True), "reference").session()
    assert_near(whole.run({"tokens": tokens})["logits"], expected, 1e-3)


@pytest.mark.slow
@pytest.mark.xdist_group("smollm2")
def test_smollm2_agrees_and_keeps_its_perplexity_in_int8(download, tmp_path):
    for file in "config.json", "model.safetensors", "tokenizer.json":
        folder = download(SMOLLM2, file).parent
    convert(folder, path := tmp_path / "model.gguf", "Q4_0")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    round_weights(model, "Q4_0")
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(
        str(folder / "tokenizer.json")
    )
    tokens = np.int64(tokenizer.encode(" ".join(argparse.__doc__.split())).ids)
    expected = their_logits(model, tokens)

    def perplexity(logits):
        losses = torch.nn.functional.cross_entropy(
            torch.tensor(logits[:-1]), torch.tensor(tokens[1:])
        )
        return losses.exp().item()

    program = lect.load(path, all_logits=True)
    executable = lect.compile(program)
    assert not executable.expanded_weights
    assert_near(executable.session().run({"tokens": tokens[:128]})["logits"], expected[:128], 1e-3)
    session = executable.session()
    for at in range(24):
        assert_near(session.run({"tokens": tokens[at : at + 1]})["logits"][0], expected[at], 1e-3)
    session = lect.compile(program, precision="int8").session()
    logits = session.run({"tokens": tokens})["logits"]
    assert session.state["past.blk.0.key"].dtype == np.float16
    assert perplexity(logits) == pytest.approx(perplexity(expected), rel=0.01)


@pytest.mark.slow
@pytest.mark.xdist_group("smollm2")
def test_chat_answers_and_remembers(download, monkeypatch, capsys):
    import chat

    download(SMOLLM2, "model.safetensors")
    monkeypatch.setattr("sys.argv", ["chat.py", SMOLLM2, "--max-tokens=30"])
    monkeypatch.setattr("sys.stdin", io.StringIO("What is the capital of France?\nAnd of Italy?\n"))
    chat.main()
    _, first, second, _ = capsys.readouterr().out.split("> ")
    assert "Paris" in first
    assert "Rome" in second
