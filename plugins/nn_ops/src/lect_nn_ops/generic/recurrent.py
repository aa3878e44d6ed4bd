"""Recurrent layers: the input projections of all steps as one matmul, then a native loop over time.

A task runs one sequence in one direction. Its state stays in scratch memory, and the recurrent
weights, packed so that the gates of one vector of units lie together, stay in the cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
from lect import Operation, Tensor
from lect_kernel import Scalar
from lect_kernel import experimental as kx
from lect_kernel.contraction import Dot, Tile, ceil_div, tail_mask
from lect_nn_ops.ops.recurrent import GATES, Activation, Cell, gate_functions, recurrent

_SUMS_IN_FLIGHT = 8  # Two multiply-adds start in each cycle, and each takes four.


def _packed(r: Tensor, gates: int, lanes: int) -> Tensor:
    """The recurrent weights as `[direction, panel, k, gate, lane]`."""
    directions, _, width = r.shape
    source = kernel.padded(r.reshape(directions, gates, width, width))
    shape = [directions, ceil_div(width, lanes), width, gates, lanes]
    return kx.materialize(
        kernel.compute(shape, lambda d, panel, k, g, i: source[d, g, panel * lanes + i, k])
    )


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
    tile = Tile(context.machine, Dot.fma(dtype), gates, _SUMS_IN_FLIGHT // gates // 2 * 2)
    lanes = tile.width
    panels, weights = ceil_div(width, lanes), _packed(r.astype(dtype), gates, lanes)
    projections = x.astype(dtype) @ w.astype(dtype).reshape(directions * gates * width, inputs).mT
    projections = projections.reshape(steps, batch, directions, gates, width)
    biases = None if bias is None else bias.astype(dtype).reshape(directions, 2, gates, width)
    peephole_weights = (
        None if peepholes is None else peepholes.astype(dtype).reshape(directions, 3, width)
    )
    f, *others = gate_functions(cell, activations, 0, clip)

    def task(history: kx.Memory, *rest: Any) -> None:
        *finals, d, item = rest
        # Every unit reads the whole hidden state, so a step writes the next one beside it.
        h, c, next_h, updates = (kx.scratch([panels * lanes], dtype) for _ in range(4))

        def each_panel() -> Any:
            for panel in kx.loop(panels):
                yield (
                    panel,
                    panel * lanes + kx.lanes(lanes),
                    tail_mask(panel * lanes, width, lanes),
                )

        def read(source: Tensor | None, *at: Any, mask: Scalar | None) -> Any:
            return 0 if source is None else kx.memory(source).read(at, mask)

        def from_state(state: kx.Memory, panel: Scalar, chosen: Sequence[int]) -> list[Any]:
            """The recurrent projection of some gates, with its bias. Each is a row of the tile."""
            unit, mask = panel * lanes + kx.lanes(lanes), tail_mask(panel * lanes, width, lanes)
            sums = tile.contract(
                chosen,
                ([k] for k in kx.loop(width)),
                lambda g, k: kx.memory(weights)[d, panel, k, g, kx.lanes(lanes)],
                lambda k: state[k],
            )
            pairs = zip(chosen, sums, strict=True)
            return [total + read(biases, d, 1, g, unit, mask=mask) for g, total in pairs]

        def from_input(t: Scalar, g: int, unit: Scalar, mask: Scalar | None) -> Any:
            """The input projection of a gate, with its bias."""
            return read(projections, t, item, d, g, unit, mask=mask) + read(
                biases, d, 0, g, unit, mask=mask
            )

        def rnn(t: Scalar) -> None:
            for panel, unit, mask in each_panel():
                next_h[unit] = f(from_state(h, panel, [0])[0] + from_input(t, 0, unit, mask))

        def gru(t: Scalar) -> None:
            resets = c  # A GRU has no memory to keep there.
            for panel, unit, mask in each_panel():
                update, reset = from_state(h, panel, [0, 1])
                updates[unit] = f(update + from_input(t, 0, unit, mask))
                reset_gate = f(reset + from_input(t, 1, unit, mask))
                resets[unit] = reset_gate if linear_before_reset else reset_gate * h[unit]
            for panel, unit, mask in each_panel():
                (projected,) = from_state(h if linear_before_reset else resets, panel, [2])
                projected = projected * resets[unit] if linear_before_reset else projected
                new = others[0](projected + from_input(t, 2, unit, mask))
                next_h[unit] = (1 - updates[unit]) * new + updates[unit] * h[unit]

        def lstm(t: Scalar) -> None:
            for panel, unit, mask in each_panel():
                sums = enumerate(from_state(h, panel, range(4)))
                input_gate, output_gate, forget_gate, new = (
                    projected + from_input(t, g, unit, mask) for g, projected in sums
                )
                if peephole_weights is not None:
                    input_gate += read(peephole_weights, d, 0, unit, mask=mask) * c[unit]
                    forget_gate += read(peephole_weights, d, 2, unit, mask=mask) * c[unit]
                kept = (1 - f(input_gate) if coupled_gates else f(forget_gate)) * c[unit]
                c[unit] = kept + f(input_gate) * others[0](new)
                if peephole_weights is not None:
                    output_gate += read(peephole_weights, d, 1, unit, mask=mask) * c[unit]
                next_h[unit] = f(output_gate) * others[1](c[unit])

        for _, unit, mask in each_panel():
            h[unit] = read(hidden, d, item, unit, mask=mask)
            c[unit] = read(memory, d, item, unit, mask=mask)
        is_backward = 1 if direction == "reverse" else d
        for step in kx.loop(steps):
            t = step + is_backward * (steps - 1 - 2 * step)
            running = True if lengths is None else kx.memory(lengths)[item].astype(np.int64) > t
            for _ in kx.when(running):
                {"rnn": rnn, "gru": gru, "lstm": lstm}[cell](t)
                for _, unit, _ in each_panel():
                    h[unit] = next_h[unit]
            for _, unit, mask in each_panel():
                value = h[unit] if lengths is None else kx.where(running, h[unit], 0)
                history.write([t, d, item, unit], value, mask)
        for _, unit, mask in each_panel():
            for final, state in zip(finals, (h, c), strict=False):
                final.write([d, item, unit], state[unit], mask)

    state = projections.type.with_shape([directions, batch, width])
    results = kx.launch(
        task,
        state.with_shape([steps, *state.shape]),
        *[state] * (2 if cell == "lstm" else 1),
        tasks=[directions, batch],
        work=tile.cycles(4 * steps * batch * r.size),
    )
    return tuple(result.astype(element) for result in results)


def _directions_are_alike(op: Operation) -> bool:
    activations = list(op.attribute("activations") or ())
    half = len(activations) // 2
    return op.attribute("direction") != "bidirectional" or activations[:half] == activations[half:]


KERNELS = [lect.Kernel(recurrent, _recurrent, when=_directions_are_alike)]
