"""Random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

import lect
import lect_nn_ops as nn
from lect import Size, Tensor
from lect_onnx.files.tensors import type_code
from lect_onnx.importing.registry import NodeInfo, converter
from lect_onnx.importing.value import OnnxValue


def seed_bits(seed: float | None) -> int | None:
    """ONNX's seeds are floats."""
    return None if seed is None else int(np.float32(seed).view(np.uint32))


@converter("RandomUniform", "RandomUniformLike")
def random_uniform(
    like: OnnxValue | None,
    *,
    shape: Sequence[Size] = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    node: NodeInfo,
) -> Tensor:
    draws = nn.random_uniform(shape=like.shape if like else shape, seed=seed_bits(seed))
    return (low + (high - low) * draws).astype(node.element_type(dtype or _code_of(like)))


@converter("RandomNormal", "RandomNormalLike")
def random_normal(
    like: OnnxValue | None,
    *,
    shape: Sequence[Size] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    node: NodeInfo,
) -> Tensor:
    draws = nn.random_normal(shape=like.shape if like else shape, seed=seed_bits(seed))
    return (mean + scale * draws).astype(node.element_type(dtype or _code_of(like)))


def _code_of(like: OnnxValue | None) -> int:
    return type_code(like.element) if like else TensorProto.FLOAT


@converter("Bernoulli")
def bernoulli(
    p: Tensor, *, dtype: int | None = None, seed: float | None = None, node: NodeInfo
) -> Tensor:
    draws = nn.random_uniform(shape=p.shape, seed=seed_bits(seed))
    return (draws < p.astype(np.float32)).astype(
        node.element_type(dtype) if dtype else p.element_type
    )


@converter("Multinomial")
def multinomial(
    logits: Tensor,
    *,
    dtype: int = TensorProto.INT32,
    sample_size: int = 1,
    seed: float | None = None,
    node: NodeInfo,
) -> Tensor:
    batch, classes = logits.shape
    draws = nn.random_uniform(shape=(batch, sample_size, classes), seed=seed_bits(seed))
    # With Gumbel noise added, each class is the largest as often as its probability says.
    noisy = logits.astype(np.float32)[:, None] - nn.log(-nn.log(draws))
    return nn.argmax(noisy, axis=-1).astype(node.element_type(dtype))


@converter("Dropout")
def dropout(
    x: OnnxValue,
    ratio: OnnxValue | None,
    training: OnnxValue | None,
    *,
    seed: int | None = None,
    node: NodeInfo,
) -> Any:
    if training is None or training.integers() == [0]:
        # Before opset 10 the mask has the type of the data.
        one = lect.constant(1, np.bool_ if node.opset >= 10 else x.element)
        return (x, nn.broadcast_to(one, shape=x.shape)) if node.wants(1) else x
    given = np.float32(0.5) if ratio is None else ratio.tensor.reshape(()).astype(np.float32)
    dropped = nn.select(training.tensor.reshape(()), given, np.float32(0))
    draws = nn.random_uniform(shape=x.shape, seed=None if seed is None else seed % (1 << 32))
    kept, wide = draws >= dropped, x.element.carrier
    scaled = x.cast(wide) / (1 - dropped.astype(wide))
    return nn.select(kept, scaled, 0).astype(x.element), kept
