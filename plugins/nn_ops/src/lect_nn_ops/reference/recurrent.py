"""The kernel of the recurrent layers, in float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
from lect_nn_ops.ops.recurrent import Activation, Cell, gate_functions, recurrent


def _recurrent(
    x: Any,
    w: Any,
    r: Any,
    bias: Any,
    lengths: Any,
    hidden: Any,
    memory: Any,
    peepholes: Any,
    *,
    cell: Cell,
    direction: str,
    activations: Sequence[Activation] | None,
    clip: float | None,
    coupled_gates: bool,
    linear_before_reset: bool,
) -> tuple[Any, ...]:
    (steps, batch, _), (directions, gates, width) = x.shape, r.shape

    def wide(array: Any, *shape: int) -> Any:
        return np.zeros(shape) if array is None else array.astype(np.float64)

    bias = wide(bias, directions, 2 * gates)
    hidden, memory = wide(hidden, directions, batch, width), wide(memory, directions, batch, width)
    history = np.zeros((steps, directions, batch, width))
    for d in range(directions):
        f, *others = gate_functions(cell, activations, d, clip)
        fed, weights, offset = (
            wide(x) @ wide(w[d]).T + bias[d, :gates],
            wide(r[d]).T,
            bias[d, gates:],
        )
        for t in range(steps)[:: -1 if d or direction == "reverse" else 1]:
            h, c = hidden[d], memory[d]
            echo = h @ weights + offset
            if cell == "rnn":
                h = f(fed[t] + echo)
            elif cell == "gru":
                update, reset = np.split(f(fed[t] + echo)[:, : 2 * width], 2, axis=1)
                echo = (
                    np.tile(reset, 3) * echo
                    if linear_before_reset
                    else (reset * h) @ weights + offset
                )
                h = (1 - update) * others[0]((fed[t] + echo)[:, 2 * width :]) + update * h
            else:
                write, show, keep, new = np.split(fed[t] + echo, 4, axis=1)
                if peepholes is not None:
                    to_write, to_show, to_keep = np.split(wide(peepholes[d]), 3)
                    write, keep = write + to_write * c, keep + to_keep * c
                c = (1 - f(write) if coupled_gates else f(keep)) * c + f(write) * others[0](new)
                h = f(show if peepholes is None else show + to_show * c) * others[1](c)
            running = slice(None) if lengths is None else t < lengths
            history[t, d, running] = hidden[d, running] = h[running]
            memory[d, running] = c[running]
    results = (history, hidden, memory) if cell == "lstm" else (history, hidden)
    return tuple(result.astype(x.dtype) for result in results)


KERNELS = [lect.Kernel(recurrent, _recurrent)]
