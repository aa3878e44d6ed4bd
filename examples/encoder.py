"""A small transformer encoder with seeded weights, written as ordinary NumPy code."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect_nn_ops as nn

WIDTH, HEADS, LAYERS = 256, 8, 4


class Dense:
    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int) -> None:
        self.weights = rng.standard_normal((inputs, outputs), np.float32) / np.float32(inputs**0.5)
        self.bias = rng.standard_normal(outputs, np.float32) / 10

    def __call__(self, x: Any) -> Any:
        return x @ self.weights + self.bias


class Layer:
    def __init__(self, rng: np.random.Generator) -> None:
        self.query, self.key, self.value, self.merge = (Dense(rng, WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = Dense(rng, WIDTH, 4 * WIDTH), Dense(rng, 4 * WIDTH, WIDTH)

    def __call__(self, x: Any) -> Any:
        q, k, v = (
            dense(x).reshape(x.shape[0], HEADS, WIDTH // HEADS).swapaxes(0, 1)
            for dense in (self.query, self.key, self.value)
        )
        attended = nn.softmax(q @ k.mT / (WIDTH // HEADS) ** 0.5) @ v
        x = nn.layer_norm(x + self.merge(attended.swapaxes(0, 1).reshape(x.shape)))
        return nn.layer_norm(x + self.down(nn.gelu(self.up(x))))


def encoder(tokens: Any) -> Any:
    rng = np.random.default_rng(0)
    for _ in range(LAYERS):
        tokens = Layer(rng)(tokens)
    return tokens
