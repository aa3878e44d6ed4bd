"""The architectures, each a function from a model and new tokens to logits."""

from __future__ import annotations

import lect_nn_ops as nn
from lect import Tensor
from lect_gguf.models.model import Model
from lect_gguf.models.rotary import Rotary


def llama(model: Model, tokens: Tensor) -> Tensor:
    return _decoder(model, tokens, interleaved=True)


def qwen2(model: Model, tokens: Tensor) -> Tensor:
    """Its projections have biases, which `Model.linear` finds."""
    return _decoder(model, tokens, interleaved=False)


def qwen3(model: Model, tokens: Tensor) -> Tensor:
    return _decoder(model, tokens, interleaved=False, normalizes_heads=True)


def _decoder(
    model: Model, tokens: Tensor, *, interleaved: bool, normalizes_heads: bool = False
) -> Tensor:
    x = model.weight("token_embd.weight")[tokens]
    count, heads = tokens.shape[0], model.count("attention.head_count")
    shared_heads = model.count("attention.head_count_kv", heads)
    width = model.count("attention.key_length", model.count("embedding_length") // heads)
    rotate = Rotary(model, count, width, interleaved=interleaved)

    def attention(layer: str, x: Tensor) -> Tensor:
        q = model.linear(f"{layer}.attn_q", x).reshape(count, heads, width)
        k = model.linear(f"{layer}.attn_k", x).reshape(count, shared_heads, width)
        v = model.linear(f"{layer}.attn_v", x)
        v = v.reshape(count, shared_heads, v.shape[1] // shared_heads)
        if normalizes_heads:
            q, k = (
                model.rms_norm(f"{layer}.attn_q_norm", q),
                model.rms_norm(f"{layer}.attn_k_norm", k),
            )
        keys = model.cached(f"{layer}.key", rotate(k).swapaxes(0, 1))
        values = model.cached(f"{layer}.value", v.swapaxes(0, 1))
        y = nn.attention(rotate(q).swapaxes(0, 1), keys, values, scale=width**-0.5, causal=True)
        return model.linear(
            f"{layer}.attn_output", y.swapaxes(0, 1).reshape(count, heads * v.shape[2])
        )

    def feed_forward(layer: str, x: Tensor) -> Tensor:
        gate, up = model.linear(f"{layer}.ffn_gate", x), model.linear(f"{layer}.ffn_up", x)
        return model.linear(f"{layer}.ffn_down", nn.silu(gate) * up)

    for layer in (f"blk.{at}" for at in range(model.count("block_count"))):
        x = x + attention(layer, model.rms_norm(f"{layer}.attn_norm", x))
        x = x + feed_forward(layer, model.rms_norm(f"{layer}.ffn_norm", x))
    x = model.rms_norm("output_norm", model.predicting(x))
    return model.linear("output" if "output.weight" in model else "token_embd", x)
