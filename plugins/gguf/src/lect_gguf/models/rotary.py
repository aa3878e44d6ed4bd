"""Rotary position embeddings, with the ways in which GGUF files scale them to longer contexts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import LectError, Size, Tensor
from lect_gguf.formats.packing import Array
from lect_gguf.models.model import Model


class Rotary:
    """Rotates queries or keys of shape `[tokens, heads, width]` by their positions.

    A pair of channels is two neighbours if `interleaved`, and else one from each half.
    """

    def __init__(self, model: Model, tokens: Size, width: int, *, interleaved: bool) -> None:
        self._rotated = model.count("rope.dimension_count", width)
        if self._rotated % 2 or self._rotated > width:
            raise LectError(f"it cannot rotate {self._rotated} of a head's {width} channels")
        self._axis = -1 if interleaved else -2
        frequencies, magnitude = _scaled(model, self._rotated)
        rates = lect.constant(frequencies, np.float32)
        if "rope_freqs.weight" in model:  # Llama 3's scaling.
            rates = rates / model.weight("rope_freqs.weight")
        positions = (nn.iota(count=tokens) + model.past).astype(np.float32)
        angles = positions[:, None, None] * np.stack([-rates, rates], self._axis).reshape(-1)
        self._cos, self._sin = np.cos(angles) * magnitude, np.sin(angles) * magnitude

    def __call__(self, x: Tensor) -> Any:
        part, half = x[..., : self._rotated], self._rotated // 2
        pairs = part.reshape(*x.shape[:-1], *((half, 2) if self._axis == -1 else (2, half)))
        partners: Any = np.flip(pairs, self._axis)
        turned = part * self._cos + partners.reshape(part.shape) * self._sin
        return turned if part.shape == x.shape else np.concatenate([turned, x[..., 2 * half :]], -1)


def _scaled(model: Model, width: int) -> tuple[Array, float]:
    """The angle of each pair for one position, and the factor of the rotated values."""
    kind = model.metadata.get(f"{model.metadata['general.architecture']}.rope.scaling.type")
    base, magnitude = (
        model.number("rope.freq_base", 1e4),
        model.number("rope.scaling.attn_factor", 1),
    )
    factor = model.number("rope.scaling.factor", model.number("rope.scale_linear", 1))
    pairs = np.arange(width // 2)
    frequencies = base ** (-2 * pairs / width)
    if kind in (None, "linear", "none"):
        return frequencies / (1 if kind == "none" else factor), magnitude
    if kind != "yarn":
        raise LectError(f"its rotary scaling {kind!r:.60} is not supported, only linear and yarn")
    trained = model.count("rope.scaling.original_context_length", model.count("context_length"))

    def pair_that_turns(key: str, default: int) -> float:
        turns = model.number(f"rope.scaling.{key}", default)
        return width / 2 * math.log(trained / (2 * math.pi * turns), base)

    # Pairs that turn often within the trained context keep their speed, and slow ones are slowed.
    first = max(math.floor(pair_that_turns("yarn_beta_fast", 32)), 0)
    last = min(math.ceil(pair_that_turns("yarn_beta_slow", 1)), width - 1)
    slowed = np.clip((pairs - first) / max(last - first, 1e-3), 0, 1)
    return frequencies * (1 - slowed + slowed / factor), magnitude * (1 + math.log(factor) / 10)
