"""Activations."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect_nn_ops as nn
from lect import Tensor
from lect_onnx.converters.casts import widened
from lect_onnx.importing.registry import NodeInfo, converter

_PLAIN = {
    "HardSwish": nn.hard_swish,
    "Mish": nn.mish,
    "Relu": nn.relu,
    "Sigmoid": nn.sigmoid,
    "Softplus": nn.softplus,
    "Softsign": nn.softsign,
}


@converter(*_PLAIN)
def plain(x: Tensor, *, node: NodeInfo) -> Tensor:
    return _PLAIN[node.op_type](x)


@converter("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return nn.leaky_relu(x, alpha=alpha)


@converter("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return nn.prelu(x, slope)


@converter("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nn.elu(x, alpha=alpha)


@converter("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nn.celu(x, alpha=alpha)


@converter("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return nn.selu(x, alpha=alpha, gamma=gamma)


@converter("Gelu")
def gelu(x: Tensor, *, approximate: Any = "none") -> Tensor:
    return nn.gelu(x, approximate=approximate)


@converter("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return nn.hard_sigmoid(x, alpha=alpha, beta=beta)


@converter("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return (
        nn.silu(x)
        if alpha == 1
        else (widened(x) * nn.sigmoid(widened(x) * alpha)).astype(x.element_type)
    )


@converter("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nn.select(widened(x) > alpha, x, 0)


@converter("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Any:
    wide = widened(x)
    y = np.where(wide < -lambd, wide + bias, np.where(wide > lambd, wide - bias, 0))
    return y.astype(x.element_type)
