"""Recurrent layers. A loop over time is no formula, so each target brings its own kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

import lect
from lect import LectError, ShapedType, Tensor
from lect_nn_ops.dialect import NnDialect
from lect_nn_ops.shapes import common_element, require_shape

Cell: TypeAlias = Literal["rnn", "gru", "lstm"]
Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Activation: TypeAlias = tuple[str, float, float]

GATES = {"rnn": 1, "gru": 3, "lstm": 4}
_SATURATED = 40.0  # Its sigmoid rounds to 1. Far above it, `exp` would be subnormal, and slow.
_DEFAULT_ACTIVATIONS = {
    "rnn": ["tanh"],
    "gru": ["sigmoid", "tanh"],
    "lstm": ["sigmoid", "tanh", "tanh"],
}

# In NumPy's terms, so that they serve arrays and the scalars of a kernel alike.
_FUNCTIONS: dict[str, Callable[[Any, float, float], Any]] = {
    "relu": lambda x, alpha, beta: np.maximum(x, 0),
    "tanh": lambda x, alpha, beta: np.tanh(x),
    "sigmoid": lambda x, alpha, beta: 1 / (1 + np.exp(-np.where(x > _SATURATED, _SATURATED, x))),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "leakyrelu": lambda x, alpha, beta: np.where(x < 0, alpha * x, x),
    "thresholdedrelu": lambda x, alpha, beta: np.where(x > alpha, x, 0),
    "scaledtanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "hardsigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "elu": lambda x, alpha, beta: np.where(x < 0, alpha * np.expm1(x), x),
    "softsign": lambda x, alpha, beta: x / (1 + abs(x)),
    "softplus": lambda x, alpha, beta: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))),
}


def gate_functions(
    cell: Cell, activations: Sequence[Activation] | None, direction: int, clip: float | None
) -> list[Callable[[Any], Any]]:
    """The activations of one direction. All but that of an LSTM's output clip their input."""
    count = len(_DEFAULT_ACTIVATIONS[cell])
    chosen = activations[direction * count :][:count] if activations else None

    def function(at: int, name: str, alpha: float, beta: float) -> Callable[[Any], Any]:
        if clip is None or at == 2:
            return lambda x: _FUNCTIONS[name](x, alpha, beta)
        return lambda x: _FUNCTIONS[name](np.clip(x, -clip, clip), alpha, beta)

    defaults = [(name, 0.0, 0.0) for name in _DEFAULT_ACTIVATIONS[cell]]
    return [function(at, *activation) for at, activation in enumerate(chosen or defaults)]


@NnDialect.op(traits=[lect.Pure])
def recurrent(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    cell: Cell,
    direction: Direction = "forward",
    activations: Sequence[Activation] | None = None,
    clip: float | None = None,
    coupled_gates: bool = False,
    linear_before_reset: bool = False,
) -> tuple[ShapedType, ...]:
    """ONNX's RNN, GRU or LSTM on x of [time, batch, inputs], with its operands and gate order.

    Gives every hidden state [time, directions, batch, width], the last one, and an LSTM's last
    memory. Past its length a sequence gives zeros; a length is cut to the range from 0 to `time`.
    An activation is a name in lower case with its alpha and beta.
    """
    common_element(x, w, r, bias, hidden, memory, peepholes, kinds="f")
    if (x.ndim, r.ndim) != (3, 3):
        raise LectError(f"the input {list(x.shape)} and the weights {list(r.shape)} need 3 axes")
    if cell != "lstm" and (memory is not None or peepholes is not None):
        raise LectError("only an LSTM has memory and peepholes")
    (steps, batch, inputs), width = x.shape, r.shape[2]
    directions, gates = 2 if direction == "bidirectional" else 1, GATES[cell] * width
    state = [directions, batch, width]
    for name, operand, shape in (
        ("the input weights", w, [directions, gates, inputs]),
        ("the recurrent weights", r, [directions, gates, width]),
        ("the bias", bias, [directions, 2 * gates]),
        ("the lengths", lengths, [batch]),
        ("the hidden state", hidden, state),
        ("the memory", memory, state),
        ("the peepholes", peepholes, [directions, 3 * width]),
    ):
        if operand is not None:
            require_shape(operand.shape, shape, name)
    if lengths is not None:
        common_element(lengths, kinds="i")
    if activations is not None and len(activations) != directions * len(_DEFAULT_ACTIVATIONS[cell]):
        raise LectError(f"needs {len(_DEFAULT_ACTIVATIONS[cell])} activations for each direction")
    for name, _, _ in activations or ():
        if name not in _FUNCTIONS:
            raise LectError(f"has no activation {name!r}, only {', '.join(_FUNCTIONS)}")
    states = [x.type.with_shape(state)] * (2 if cell == "lstm" else 1)
    return x.type.with_shape([steps, *state]), *states
