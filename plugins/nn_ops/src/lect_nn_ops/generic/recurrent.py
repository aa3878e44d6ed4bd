"""Recurrent layers: the input projections of all steps as one matmul, then a native loop over time.

A task runs a few sequences in one direction. Their state stays in scratch memory, and the recurrent
weights, packed so that the gates of one vector of units lie together, are read once a step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import lect
import lect_kernel as kernel
from lect import Operation, Size, Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import Dot, Tile, ceil_div, even_split, pinned, tail_mask
from lect_nn_ops.ops.recurrent import GATES, Activation, Cell, gate_functions, recurrent

_TILES_A_TASK = 3


def _packed(r: Tensor, gates: int, lanes: int) -> Tensor:
    """The recurrent weights as `[direction, panel, k, gate and lane]`, for an even count of k."""
    directions, _, width = r.shape
    source = kernel.padded(r.reshape(directions, gates, width, width))
    shape = [directions, ceil_div(width, lanes), width + width % 2, gates, lanes]
    return kx.materialize(
        kernel.compute(shape, lambda d, panel, k, g, i: source[d, g, panel * lanes + i, k])
    ).reshape(*shape[:3], gates * lanes)


class _Units(NamedTuple):
    """A vector of units, of one of a task's sequences."""

    row: Scalar
    unit: Scalar
    mask: Scalar | None

    @property
    def at(self) -> tuple[Scalar, Scalar]:
        return self.row, self.unit


def _multiply(
    tile: Tile,
    state: kx.Memory,
    count: Size,
    weights: Callable[..., Scalar],
    depth: Size,
    sums: kx.Memory,
    columns: Scalar,
) -> None:
    """Puts each row of the state times a panel of weights into `sums`."""
    for t in kx.loop(ceil_div(count, tile.height)):
        for rows in tile.rows(t * tile.height, count, may_be_few=True):
            if len(rows) > 1:
                totals = tile.contract(rows, depth, lambda row, k: state[row, k], weights)
            else:  # Two sums take turns, so that no multiply-add waits for the one before.
                even, odd = turns = [kx.Variable(0, tile.dtype, tile.width) for _ in range(2)]
                for pair in kx.loop(depth // 2):
                    for k, total in enumerate(turns):
                        at = 2 * pair + k
                        total.value = kernel.fma(state[rows[0], at], weights(at), total.value)
                totals = [even.value + odd.value]
            for row, result in zip(rows, totals, strict=True):
                sums[row, columns] = result


@lect.traced
def _recurrent(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    hidden: Tensor | None,
    memory: Tensor | None,
    peepholes: Tensor | None,
    *,
    cell: Cell,
    direction: str,
    activations: Sequence[Activation] | None,
    clip: float | None,
    coupled_gates: bool,
    linear_before_reset: bool,
    context: kx.LoweringContext,
) -> tuple[Tensor, ...]:
    element, dtype, gates = x.element_type, x.element_type.carrier.dtype, GATES[cell]
    (steps, batch, inputs), (directions, _, width) = x.shape, r.shape
    machine, vectors = context.machine, 4 if gates == 1 else 1
    tile = Tile.of(machine, Dot.fma(dtype), gates * vectors)
    lanes = tile.width // gates
    # On a GPU each sequence has a thread.
    together = 1 if machine.block > 1 else even_split(batch, tile.height * _TILES_A_TASK)
    panels, weights = ceil_div(width, lanes), _packed(r.astype(dtype), gates, lanes)
    projections = x.astype(dtype) @ w.astype(dtype).reshape(directions * gates * width, inputs).mT
    projections = projections.reshape(steps, batch, directions, gates, width)
    biases = None if bias is None else bias.astype(dtype).reshape(directions, 2, gates, width)
    peephole_weights = (
        None if peepholes is None else peepholes.astype(dtype).reshape(directions, 3, width)
    )
    f, *others = gate_functions(cell, activations, 0, clip)

    def task(history: kx.Memory, *rest: Any) -> None:
        *finals, d, group = rest
        first, count = (
            group * together,
            1 if together == 1 else kx.as_size(kx.minimum(batch - group * together, together)),
        )
        # Every unit reads the whole hidden state, so a step writes the next one beside it.
        h, c, next_h, updates = (kx.scratch([together, panels * lanes], dtype) for _ in range(4))
        sums = kx.scratch([together, tile.width], dtype)

        def units(panel: Any) -> Iterator[_Units]:
            unit, mask = panel * lanes + kx.lanes(lanes), tail_mask(panel * lanes, width, lanes)
            return (_Units(row, unit, mask) for row in kx.loop(count))

        def all_units() -> Iterator[_Units]:
            return (each for panel in kx.loop(panels) for each in units(panel))

        def read(source: Tensor | None, *at: Any, of: _Units) -> Any:
            return 0 if source is None else kx.memory(source).read([*at, of.unit], of.mask)

        def projected(state: kx.Memory, t: Scalar, chosen: range) -> Iterator[_Units]:
            """Yields units once `sums` holds the recurrent projections of the chosen gates."""
            part = replace(tile, vectors=len(chosen) * vectors)
            columns = chosen.start * lanes + kx.lanes(part.width)
            for turn in kx.loop(panels):
                # To and fro, so that weights which overflow the cache are found there in part.
                panel = pinned(turn + t % 2 * (panels - 1 - 2 * turn))
                _multiply(
                    part,
                    state,
                    count,
                    lambda k, p=panel: kx.memory(weights)[d, p, k, columns],
                    weights.shape[2],
                    sums,
                    columns,
                )
                yield from units(panel)

        def from_state(g: int, u: _Units) -> Any:
            return sums[u.row, g * lanes + kx.lanes(lanes)] + read(biases, d, 1, g, of=u)

        def from_input(t: Scalar, g: int, u: _Units) -> Any:
            return read(projections, t, first + u.row, d, g, of=u) + read(biases, d, 0, g, of=u)

        def is_running(t: Scalar, u: _Units) -> Any:
            return (
                True if lengths is None else kx.memory(lengths)[first + u.row].astype(np.int64) > t
            )

        def rnn(t: Scalar) -> None:
            for u in projected(h, t, range(1)):
                next_h[u.at] = f(from_state(0, u) + from_input(t, 0, u))

        def gru(t: Scalar) -> None:
            resets = c  # A GRU has no memory to keep there.
            for u in projected(h, t, range(2)):
                updates[u.at], reset = (f(from_state(g, u) + from_input(t, g, u)) for g in (0, 1))
                resets[u.at] = reset if linear_before_reset else reset * h[u.at]
            for u in projected(h if linear_before_reset else resets, t, range(2, 3)):
                gated = from_state(2, u) * resets[u.at] if linear_before_reset else from_state(2, u)
                new = others[0](gated + from_input(t, 2, u))
                next_h[u.at] = (1 - updates[u.at]) * new + updates[u.at] * h[u.at]

        def lstm(t: Scalar) -> None:
            for u in projected(h, t, range(4)):
                input_gate, output_gate, forget_gate, new = (
                    from_state(g, u) + from_input(t, g, u) for g in range(4)
                )
                if peephole_weights is not None:
                    input_gate += read(peephole_weights, d, 0, of=u) * c[u.at]
                    forget_gate += read(peephole_weights, d, 2, of=u) * c[u.at]
                kept = (1 - f(input_gate) if coupled_gates else f(forget_gate)) * c[u.at]
                next_c = kept + f(input_gate) * others[0](new)
                if peephole_weights is not None:
                    output_gate += read(peephole_weights, d, 1, of=u) * next_c
                next_h[u.at] = f(output_gate) * others[1](next_c)
                c[u.at] = kx.where(is_running(t, u), next_c, c[u.at])

        for u in all_units():
            h[u.at], c[u.at] = (read(x, d, first + u.row, of=u) for x in (hidden, memory))
        is_backward = 1 if direction == "reverse" else d
        for step in kx.loop(steps):
            t = step + is_backward * (steps - 1 - 2 * step)
            {"rnn": rnn, "gru": gru, "lstm": lstm}[cell](t)
            for u in all_units():
                # The unit that pads the depth must stay finite, as it meets weights of zero.
                new = next_h[u.at] if u.mask is None else kx.where(u.mask, next_h[u.at], 0)
                h[u.at] = kx.where(is_running(t, u), new, h[u.at])
                output = kx.where(is_running(t, u), new, 0)
                history.write([t, d, first + u.row, u.unit], output, u.mask)
        for u in all_units():
            for final, state in zip(finals, (h, c), strict=False):
                final.write([d, first + u.row, u.unit], state[u.at], u.mask)

    state = projections.type.with_shape([directions, batch, width])
    results = kx.launch(
        task,
        state.with_shape([steps, *state.shape]),
        *[state] * (2 if cell == "lstm" else 1),
        tasks=[directions, ceil_div(batch, together)],
        work=tile.cycles(4 * steps * batch * r.size),
    )
    return tuple(result.astype(element) for result in results)


def _directions_are_alike(op: Operation) -> bool:
    activations = list(op.attribute("activations") or ())
    half = len(activations) // 2
    return op.attribute("direction") != "bidirectional" or activations[:half] == activations[half:]


KERNELS = [lect.Kernel(recurrent, _recurrent, when=_directions_are_alike)]
