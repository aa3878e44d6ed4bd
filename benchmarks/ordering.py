"""Sorting and searching beside NumPy, whose own are vectorised, on one thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from timing import Row, race

import lect
import lect_nn_ops as nn


def top_k_in_numpy(x: np.ndarray, k: int = 50) -> np.ndarray:
    best = np.argpartition(x, -k, axis=-1)[:, -k:]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(x, best, -1), axis=-1), -1)


def top_p(logits: Any) -> Any:
    """The probabilities of the tokens that make up 90% of the mass, and zeros for the others."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    ordered = -np.sort(-weights / weights.sum(axis=-1, keepdims=True), axis=-1)
    return np.where(np.cumsum(ordered, axis=-1) - ordered < 0.9, ordered, 0)


def compare(name: str, shape: tuple[int, ...], theirs: Callable[..., Any], ours: Any = None) -> Row:
    size = int(np.prod(shape))  # No two are equal, so that every order agrees.
    x = (np.random.default_rng(0).permutation(size).reshape(shape) * (16 / size)).astype(np.float32)
    executable = lect.compile(lect.trace(ours or theirs, x), threads=1)
    np.testing.assert_allclose(executable(x), theirs(x), atol=1e-4)
    times = race({"ours": lambda: executable(x), "theirs": lambda: theirs(x)})
    return Row(f"{name}, {'x'.join(map(str, shape))}", "NumPy", times["ours"], times["theirs"])


def rows() -> Iterator[Row]:
    for shape in (1, 1 << 20), (1000, 1000):
        yield compare("sort", shape, np.sort)
        yield compare("argsort", shape, np.argsort)
    for shape in (1000, 1000), (8, 50000):
        yield compare("argmax", shape, lambda x: x.argmax(axis=-1))
        yield compare("top 50", shape, top_k_in_numpy, lambda x: nn.top_k(x, k=50)[1])
    yield compare("top-p", (8, 50000), top_p)


if __name__ == "__main__":
    for row in rows():
        print(row, flush=True)
