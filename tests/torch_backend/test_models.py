"""Pretrained models, loaded with transformers, against torch's eager mode."""

import pytest

torch = pytest.importorskip("torch")

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("torch")]


@pytest.fixture
def pretrained(download):
    transformers = pytest.importorskip("transformers")

    def load(head, name):
        download(name, "config.json")
        folder = download(name, "model.safetensors").parent
        return getattr(transformers, head).from_pretrained(folder).eval()

    return load


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length - 3 :] = 0
    return {"input_ids": torch.randint(1000, 20000, (batch, length)), "attention_mask": mask}


def check(ours, model, feeds):
    for feed in feeds:
        torch.testing.assert_close(ours(**feed)[0], model(**feed)[0], atol=1e-3, rtol=0)
    assert ours.report.fallbacks == []
    assert len(ours.report.programs) == 1


def test_resnet(compiled, pretrained):
    model = pretrained("AutoModelForImageClassification", "microsoft/resnet-50")
    check(compiled(model), model, [{"pixel_values": torch.randn(1, 3, 224, 224)}])


def test_distilbert_at_any_size(compiled, pretrained):
    model = pretrained("AutoModel", "distilbert/distilbert-base-uncased")
    check(compiled(model, dynamic=True), model, [tokens(2, 24), tokens(3, 50)])


def test_distilgpt2(compiled, pretrained):
    model = pretrained("AutoModelForCausalLM", "distilbert/distilgpt2")
    check(compiled(model), model, [tokens(2, 40)])


@pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
def test_a_static_cache_stays_inside_lect(compiled):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    ours, logits = compiled(model), []
    for step in model, ours:
        cache = transformers.StaticCache(config, max_cache_len=16)
        model(torch.tensor([[3, 1, 4]]), past_key_values=cache)
        logits.append([step(torch.tensor([[t]]), past_key_values=cache).logits for t in (1, 5, 9)])
    torch.testing.assert_close(*logits)
    assert ours.report.fallbacks == []
    assert len(ours.report.programs[0].state) == 2
