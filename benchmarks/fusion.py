"""Ops that are decomposed and fused again, beside NumPy and beside hand-written kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from single_ops import onnxruntime_op
from timing import Row, race, thread_counts

import lect
import lect_nn_ops as nn
from lect.testing import assert_relative_error, random_tensor

EPS, MOMENTUM = 1e-5, 0.9


def numpy_gelu(x: np.ndarray) -> np.ndarray:
    # NumPy has no erf. This is Abramowitz and Stegun's 7.1.26, which is good to 1.5e-7.
    a = np.abs(x) * math.sqrt(0.5)
    t = 1 / (1 + 0.3275911 * a)
    series = 0.254829592 + t * (
        -0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))
    )
    return x * 0.5 * (1 + np.copysign(1 - t * series * np.exp(-a * a), x))


def numpy_softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def numpy_layer_norm(x: np.ndarray, scale: np.ndarray, bias: np.ndarray) -> np.ndarray:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + EPS) * scale + bias


def numpy_batch_norm_train(x: np.ndarray, *by_channel: np.ndarray) -> tuple[np.ndarray, ...]:
    scale, bias, *moving = (vector[:, None, None] for vector in by_channel)
    mean = x.mean((0, 2, 3))[:, None, None]
    centred = x - mean
    variance = (centred * centred).mean((0, 2, 3))[:, None, None]
    y = centred * (scale / np.sqrt(variance + EPS)) + bias
    batch = mean, variance
    moved = [old * MOMENTUM + new * (1 - MOMENTUM) for old, new in zip(moving, batch, strict=True)]
    return y, *batch, *moved


@dataclass(frozen=True)
class Case:
    op: lect.OpDefinition
    in_numpy: Callable[..., Any]
    in_onnx: str
    shapes: Sequence[tuple[int, ...]]
    onnx_options: dict[str, int] = field(default_factory=dict)


# The shapes of BERT-base on 128 tokens, and of ResNet-50's third stage on 8 images.
CASES = [
    Case(nn.gelu, numpy_gelu, "Gelu", [(128, 3072)]),
    Case(nn.softmax, numpy_softmax, "Softmax", [(12, 128, 128)]),
    Case(nn.layer_norm, numpy_layer_norm, "LayerNormalization", [(128, 768), (768,), (768,)]),
    Case(
        nn.batch_norm_train,
        numpy_batch_norm_train,
        "BatchNormalization",
        [(8, 128, 28, 28), *[(128,)] * 4],
        {"outputs": 3, "training_mode": 1},
    ),
]


def first(results: Any) -> np.ndarray:
    return results if isinstance(results, np.ndarray) else results[0]


def compare(case: Case, threads: int) -> Iterator[Row]:
    inputs = [random_tensor(shape, "float32", -4, 4, seed=k) for k, shape in enumerate(case.shapes)]
    program = lect.trace(lambda *operands: case.op(*operands), *inputs)
    lect.apply_passes(program, ["decompose"])
    session, feed = onnxruntime_op(case.in_onnx, inputs, threads, **case.onnx_options)
    contestants = {
        "ONNX Runtime": functools.partial(session.run, None, feed),
        "NumPy": functools.partial(case.in_numpy, *inputs),  # Its turn outlasts spinning workers.
        "lect": functools.partial(lect.compile(program, "cpu", threads=threads), *inputs),
    }
    expected = first(case.in_numpy(*[x.astype(float) for x in inputs]))
    for name, run in contestants.items():
        assert_relative_error(first(run()), expected, 1e-5, name=name)
    times = race(contestants, seconds=0.5, pause=0.05 * (threads > 1))
    work = f"{case.op.name.removeprefix('nn.')}, {' x '.join(map(str, case.shapes[0]))}"
    for peer in ("NumPy", "ONNX Runtime"):
        yield Row(work, peer, times["lect"], times[peer], threads)


def rows() -> Iterator[Row]:
    for threads in thread_counts():
        for case in CASES:
            yield from compare(case, threads)


if __name__ == "__main__":
    for row in rows():
        print(row)
