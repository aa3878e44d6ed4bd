"""Moves that hold other moves in their regions, and one whose size depends on data."""

import contextlib

import numpy as np

import lect
import lect_nn_ops as nn
from lect import sizes
from random_programs.moves import grow, move

_DEEPEST = 2


@contextlib.contextmanager
def _inside(draft, arguments):
    """In a region, its arguments are the latest tensors. Only new inputs outlive it."""
    if draft.depth == _DEEPEST:
        raise lect.LectError("the regions are nested deeply enough")
    outer, inputs = draft.tensors, len(draft.block.arguments)
    draft.tensors, draft.depth = [*outer, *arguments], draft.depth + 1
    try:
        yield
    finally:
        draft.tensors = [*map(lect.Tensor, draft.block.arguments[inputs:]), *outer]
        draft.depth -= 1


def _region(draft, types, function):
    def trace(*arguments):
        with _inside(draft, arguments):
            return function(*arguments)

    return lect.trace_region(trace, *types)


def _grown(draft):
    return [x for _ in range(draft.choice([0, 1, 1, 2, 3])) for x in grow(draft)]


def _guessed(draft, results, guess):
    for name in sizes.symbols(*(size for x in results for size in x.shape)):
        draft.guesses.setdefault(name, guess)
    return tuple(results)


def _condition(draft):
    return draft.operand("b").sum() % 2 == 0 if draft.chance(0.5) else draft.new([], np.bool_, 0)


def _following(draft, state):
    """Mostly the latest tensor that could be the next state; else itself, or another state."""
    fitting = [x for x in draft.tensors if x.shape == state.shape]
    return nn.cast(fitting[-1] if draft.chance(0.7) else draft.choice(fitting), to=state.dtype)


def _rows(draft, tensors):
    return [x for x in tensors if x.ndim < 4 and draft.is_given(*x.shape)]


@move(1)
def branch(draft):
    first = []

    def then():
        first.extend(_grown(draft)[-2:] or [draft.operand()])
        return first

    def otherwise():
        _grown(draft)
        return [nn.cast(draft.operand(ranks=[x.ndim]), to=x.dtype) for x in first]

    condition, regions = _condition(draft), [_region(draft, [], f) for f in (then, otherwise)]
    return _guessed(draft, nn.if_(condition, then=regions[0], otherwise=regions[1]), 8)


@move(1)
def loop(draft):
    count = draft.new([], np.uint8).astype(np.int64) % 4
    initial = [draft.operand() for _ in range(draft.randint(1, 3))]
    types = [x.type for x in initial]
    if grows := initial[0].ndim > 0 and draft.chance(0.3):
        types[0] = types[0].with_shape([length := sizes.fresh(), *types[0].shape[1:]])
        draft.guesses[length.name] = 3 * draft.known(initial[0].shape[0])

    def body(iteration, *state):
        rows = _rows(draft, [*_grown(draft), draft.choice([iteration, *state])])
        following = [_following(draft, x) for x in state]
        if grows:
            following[0] = np.concatenate([following[0][draft.randint(0, 2) :], initial[0]])
        return _condition(draft) if draft.chance(0.3) else np.True_, *following, *rows

    region = _region(draft, [count.type, *types], body)
    return _guessed(draft, nn.loop(count, np.True_, *initial, body=region), 3)


@move(0.5)
def scan(draft):
    xs = draft.operand(ranks=range(1, 5))[:4]

    def step(state, x):
        with _inside(draft, [x, state]):
            rows = _rows(draft, _grown(draft))
            return _following(draft, state), rows

    state, ys = nn.scan(step, draft.operand(), xs, reverse=draft.chance(0.3))
    return state, *ys


@move(0.5)
def mask(draft):
    x = draft.operand(ranks=range(1, 5))
    shape = x.shape[: draft.randint(1, x.ndim)]
    flags = draft.new(shape, np.bool_) if draft.chance(0.6) else x > 0
    return _guessed(draft, [x[flags]], draft.count(flags.shape))


MOVES = {branch: 3, loop: 4, scan: 2, mask: 1}
