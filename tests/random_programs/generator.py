"""From a seed to a program and its inputs."""

from dataclasses import dataclass

import lect
from lect import sizes
from random_programs import control_flow
from random_programs.draft import EXTENTS, Draft, elements
from random_programs.moves import MOVES, grow
from random_programs.state import STATE_MOVES


@dataclass(frozen=True)
class Case:
    """`runs` holds a list of inputs for each run; with dynamic sizes there are several."""

    seed: int
    program: lect.Program
    runs: list

    def __str__(self):
        shapes = [[array.shape for array in inputs] for inputs in self.runs]
        return f"random program {self.seed}, on inputs of shapes {shapes}:\n{self.program}"


def generate(seed, stateful=False, with_control_flow=False):
    """The runs of a `stateful` case are the steps of a session. Any case may have control flow."""
    draft, ctx = Draft(seed), lect.IrContext.instance()
    block = draft.block
    with lect.Builder(ctx, block) as builder:
        for name in draft.symbols:  # A size must be one of an input's to be known at the call.
            draft.new([sizes.symbol(name)], draft.dtype())
        computed = []
        for _ in range(draft.choice([1, 2, 3, 4, 6, 8, 12])):
            computed += grow(draft, STATE_MOVES if stateful else MOVES)
        if with_control_flow:
            computed += grow(draft, control_flow.MOVES) + grow(draft)
        while stateful and not draft.state:
            computed += grow(draft, STATE_MOVES)
        outputs = [present for _, present in draft.state]
        outputs += [x for x in computed if not x.value.is_used or draft.chance(0.1)]
        ctx.foundation.terminate(builder, [x.value for x in outputs])
    program = program_of(ctx, block)
    bindings = [draft.symbols | draft.lengths]
    if stateful:
        inputs, outputs = list(program.inputs), iter(program.outputs)
        program.state = {inputs[past.value.index]: next(outputs) for past, _ in draft.state}
        for _ in range(3):
            bindings.append(_after_a_run(draft.state, bindings[-1]))
    elif draft.symbols:
        smaller = {n: [e for e in (0, *EXTENTS) if e <= v + 2] for n, v in draft.symbols.items()}
        bindings.append({name: draft.choice(options) for name, options in smaller.items()})
    return Case(seed, program, [_inputs(program, symbols, draft) for symbols in bindings])


def _after_a_run(state, symbols):
    pairs = [
        pair for past, present in state for pair in zip(past.shape, present.shape, strict=True)
    ]
    return symbols | {a.name: sizes.evaluate(b, symbols) for a, b in pairs if a != b}


def program_of(ctx, block):
    """A copy of a block as a program, whose inputs are its arguments."""
    program = lect.Program.create(ctx, {f"x{at}": v.type for at, v in enumerate(block.arguments)})
    program.set_outputs(program.builder().inline(block, program.main.block.arguments))
    return program


def _inputs(program, symbols, draw):
    return [
        elements(
            [max(sizes.evaluate(extent, symbols), 0) for extent in value.type.shape],
            value.type.element_type.dtype,
            draw.getrandbits(32),
        )
        for value in program.inputs.values()
    ]
