"""From a seed to a program and its inputs."""

from dataclasses import dataclass

import lect
from lect import sizes
from random_programs.draft import EXTENTS, Draft, elements
from random_programs.moves import MOVES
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


def generate(seed, stateful=False):
    """The runs of a `stateful` case are the steps of a session."""
    draft, ctx, block = Draft(seed), lect.IrContext.instance(), lect.Block()
    with lect.Builder(ctx, block) as builder:
        for name in draft.symbols:  # A size must be one of an input's to be known at the call.
            draft.new([sizes.symbol(name)], draft.dtype())
        computed = []
        for _ in range(draft.choice([1, 2, 3, 4, 6, 8, 12])):
            computed += _grow(draft, block, STATE_MOVES if stateful else MOVES)
        while stateful and not draft.state:
            computed += _grow(draft, block, STATE_MOVES)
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


def _grow(draft, block, moves):
    """Tries moves until one suits the tensors that it draws."""
    while True:
        last, tensors, arguments = block.last, list(draft.tensors), block.arguments
        state = list(draft.state)
        try:
            made = draft.choices(list(moves), list(moves.values()))[0](draft)
            made = list(made) if isinstance(made, tuple) else [made]
            shapes = [x.shape for x in (*made, *draft.tensors)]
            is_possible = all(draft.known(extent) >= 0 for shape in shapes for extent in shape)
            if is_possible and max(map(draft.count, shapes)) <= 4 * draft.most_elements:
                draft.tensors += made
                return made
        except lect.LectError:
            pass
        while block.last is not last:
            block.last.erase()
        draft.tensors, draft.state, block.arguments = tensors, state, arguments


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
