"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import lect
import lect_nn_ops as nn
from lect import Tensor
from lect_onnx.importing.registry import NodeInfo, converter

ACTIVATIONS: dict[str, tuple[float, ...]] = {
    "Affine": (1.0, 0.0),
    "Elu": (1.0,),
    "HardSigmoid": (0.2, 0.5),
    "LeakyRelu": (0.01,),
    "Relu": (),
    "ScaledTanh": (1.0, 1.0),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": (1.0,),
}
"""The defaults of each one's parameters: an alpha, and then a beta."""


@converter("RNN", "GRU", "LSTM")
def recurrent(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    hidden: Tensor | None,
    memory: Tensor | None,
    peepholes: Tensor | None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Any = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    node: NodeInfo,
) -> Any:
    if hidden_size is not None:
        lect.require_equal(r.shape[-1], hidden_size, f"the weights are not {hidden_size} wide")
    if node.op_type == "RNN" and direction != "bidirectional":
        activations = activations[:1]  # The default has two, and exporters copy it.

    def swapped(tensor: Tensor | None) -> Any:
        return tensor.transpose(1, 0, 2) if layout and tensor is not None else tensor

    cell: Any = node.op_type.lower()
    history, *states = nn.recurrent(
        *(swapped(x), w, r, bias, lengths, swapped(hidden), swapped(memory), peepholes),
        cell=cell,
        direction=direction,
        activations=_with_parameters(activations, activation_alpha, activation_beta) or None,
        clip=clip,
        coupled_gates=bool(input_forget),
        linear_before_reset=bool(linear_before_reset),
    )
    return history.transpose(2, 0, 1, 3) if layout else history, *map(swapped, states)


def _with_parameters(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[tuple[Any, ...]]:
    """An activation takes from the alphas and the betas only if it has such a parameter."""
    defaults = {name.lower(): values for name, values in ACTIVATIONS.items()}
    supplies = iter(alphas), iter(betas)
    return [
        (name, *map(next, supplies, defaults.get(name, ())), 0.0, 0.0)[:3]
        for name in map(str.lower, names)
    ]
