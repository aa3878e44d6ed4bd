"""A recurrent layer has only kernels, so its gradient is that of the same steps as an `nn.scan`."""

from __future__ import annotations

from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import Tensor
from lect_autodiff.rules.table import restated


@restated(nn.recurrent)
def _recurrent(x: Tensor, *operands: Any, direction: str, **attributes: Any) -> Any:
    w, r, bias, lengths, *others = operands
    results = [
        _one_direction(
            x,
            lengths,
            *[None if each is None else each[d] for each in (w, r, bias, *others)],
            number=d,
            reverse=d == 1 or direction == "reverse",
            **attributes,
        )
        for d in range(r.shape[0])
    ]
    history, *finals = zip(*results, strict=True)
    return np.stack(history, 1), *map(np.stack, finals)


def _one_direction(
    x: Any,
    lengths: Any,
    w: Any,
    r: Any,
    bias: Any,
    hidden: Any,
    memory: Any,
    peepholes: Any,
    *,
    number: int,
    reverse: bool,
    cell: Any,
    activations: Any,
    clip: float | None,
    coupled_gates: bool,
    linear_before_reset: bool,
) -> Any:
    f, *others = nn.gate_functions(cell, activations, number, clip)
    (gates, width), zero = r.shape, lect.constant(0, x.element_type)
    before, after = (zero, zero) if bias is None else (bias[:gates], bias[gates:])

    def parts(y: Tensor) -> Any:
        return nn.split(y, sizes=[width] * (y.shape[-1] // width), axis=-1)

    def following(h: Any, c: Any, fed: Any) -> Any:
        echo = h @ r.T + after
        if cell == "rnn":
            return f(fed + echo), c
        if cell == "gru":
            update, reset, _ = map(f, parts(fed + echo))
            echo = (
                reset * parts(echo)[2] if linear_before_reset else parts(reset * h @ r.T + after)[2]
            )
            return (1 - update) * others[0](parts(fed)[2] + echo) + update * h, c
        write, show, keep, new = parts(fed + echo)
        to_write, to_show, to_keep = (0, 0, 0) if peepholes is None else parts(peepholes)
        write = f(write + to_write * c)
        c = (1 - write if coupled_gates else f(keep + to_keep * c)) * c + write * others[0](new)
        return f(show + to_show * c) * others[1](c), c

    def step(state: Any, inputs: Any) -> Any:
        (h, c), runs = (
            following(state[0], state[1], inputs[0]),
            True if lengths is None else inputs[1] < lengths[:, None],
        )
        if runs is True:
            return (h, c), h
        return (nn.select(runs, h, state[0]), nn.select(runs, c, state[1])), nn.select(runs, h, 0)

    zeros = nn.broadcast_to(zero, shape=[x.shape[1], width])
    initial = tuple(zeros if each is None else each for each in (hidden, memory))
    finals, history = nn.scan(
        step, initial, (x @ w.T + before, nn.iota(count=x.shape[0])), reverse=reverse
    )
    return history, *finals[: 1 + (cell == "lstm")]
