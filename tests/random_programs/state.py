"""Moves that give a random program state, which it appends to or updates."""

import lect
import lect_nn_ops as nn
from lect import sizes
from random_programs.moves import MOVES, scattered, written


def _steady_operand(draft, kinds):
    """One whose shape is the same in every run of a session."""
    x = draft.operand(kinds, range(1, 5))
    if not sizes.symbols(*x.shape) <= draft.symbols.keys():
        raise lect.LectError("its shape changes")
    return x


def append(draft):
    x = _steady_operand(draft, "biuf")
    axis, shape = draft.axis(x), list(x.shape)
    shape[axis] = sizes.symbol(name := f"length{len(draft.lengths)}")
    draft.lengths[name] = draft.choice([0, 0, 1, 5, 16])
    made = [past := draft.new(shape, x.dtype)]
    for _ in range(draft.choice([1, 1, 2])):
        part = nn.reduce_max(past, axes=[axis], keepdims=True) if draft.chance(0.2) else x
        made.append(nn.concat(made[-1], part, axis=axis))
    draft.state.append((past, made[-1]))
    return *draft.sample(made[:-1], draft.randint(0, 1)), made[-1]


def update(draft):
    x = _steady_operand(draft, "iuf")
    past = draft.new(x.shape, x.dtype, constant=0)
    before = nn.add(past, x)
    present = draft.choice([scattered, written, written, lambda *_: before])(draft, past)
    draft.state.append((past, present))
    return (before, present) if draft.chance(0.5) and before is not present else present


STATE_MOVES = MOVES | {append: 20, update: 15}
