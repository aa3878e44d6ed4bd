"""The gradients of branches and loops. Each computes its region again on the way back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import LectError, Operation, Tensor, Value
from lect_autodiff.tape import RECORDERS, Cotangents, Tape, clone, filled, is_inexact, zeros_like


def _active_captures(tape: Tape, op: Operation) -> list[Value]:
    for inner in op.walk():
        is_random = inner.definition in (nn.random_uniform, nn.random_normal)
        if is_random and inner.attribute("seed") is None:
            message = (
                "would draw other numbers on the way back; draw them outside the loop or branch"
            )
            raise inner.error(message, LectError)
    captures = (value for region in op.regions for value in region.captures())
    return [value for value in dict.fromkeys(captures) if value in tape.active]


def _shaped(cotangents: Cotangents, results: Sequence[Value[Any]]) -> Cotangents:
    """Outside a region, sizes that are its own have other names."""
    pairs = zip(cotangents, results, strict=True)
    return [g if g is None else g.reshape(result.type.shape) for g, result in pairs]


def _if(tape: Tape, op: Operation, values: Mapping[Value, Value]) -> Sequence[Value]:
    copy = clone(op, values)
    captures = [v for region in copy.regions for v in region.captures() if v in tape.active]
    captures = list(dict.fromkeys(captures))

    def pullback(given: Cotangents) -> Cotangents:
        def backward(region: lect.Region) -> list[Tensor]:
            inner = Tape(_active_captures(tape, copy))
            results = inner.replay(region.block, [])
            found = inner.backward(results, _shaped(given, results))
            return filled([found.get(value) for value in captures], captures)

        then, otherwise = (lect.trace_region(lambda r=r: backward(r)) for r in copy.regions)
        return _shaped(nn.if_(Tensor(copy.operands[0]), then=then, otherwise=otherwise), captures)

    tape.record(copy, captures, copy.results, pullback)
    return copy.results


def _with_history(op: Operation, values: Mapping[Value, Value]) -> Operation:
    """A copy of a loop that also stacks the state from before each iteration."""
    copy, builder = clone(op, values), lect.Builder.current()
    block, state = copy.regions[0].block, len(copy.operands) - 2
    assert block.terminator is not None
    for argument, initial in zip(block.arguments[1:], copy.operands[2:], strict=True):
        if argument.type is not initial.type:
            raise op.error("cannot be differentiated, as the sizes of its state change", LectError)
    count = copy.results[state].type.shape[0] if copy.results[state:] else lect.sizes.fresh()
    stacks = [x.type.with_shape([count, *x.type.shape]) for x in block.arguments[1:]]
    block.terminator.set_operands([*block.terminator.operands, *block.arguments[1:]])
    body = lect.trace_region(
        lambda *x: lect.Builder.current().inline(block, [y.value for y in x]), *block.arguments
    )
    longer = builder.create(
        nn.loop, copy.operands, [*(x.type for x in copy.results), *stacks], None, [body]
    )
    longer.location = copy.location
    copy.erase()
    return longer


def _loop(tape: Tape, op: Operation, values: Mapping[Value, Value]) -> Sequence[Value]:
    loop = _with_history(op, values)
    captures = [value for value in loop.regions[0].captures() if value in tape.active]
    results = loop.results[: len(op.results)]
    tape.record(
        loop,
        [*loop.operands[2:], *captures],
        results,
        lambda given: _Reversal(tape, loop).run(given),
    )
    return results


class _Reversal:
    """The loop that runs another's iterations backwards, with the cotangents as its state.

    A row that the body picks from a captured tensor, as a scan does, has its cotangent stacked and
    scattered once at the end. To add it to the whole tensor's in each iteration would be quadratic.
    """

    def __init__(self, tape: Tape, loop: Operation) -> None:
        self._block, self._captures = loop.regions[0].block, _active_captures(tape, loop)
        self._state = loop.operands[2:]
        self._history = [*map(Tensor, loop.results[len(loop.results) - len(self._state) :])]
        self._count = loop.results[len(self._state)].type.shape[0]
        self._floats = [k for k, value in enumerate(self._state) if is_inexact(value)]
        self._picks = [op for op in self._block if self._is_pick(op)]
        users = [(v, op) for top in self._block for op in top.walk() for v in op.operands]
        self._dense = [
            v for v in self._captures if any(x is v and op not in self._picks for x, op in users)
        ]

    def _is_pick(self, op: Operation) -> bool:
        if op.definition is not nn.gather or op.operands[0] not in self._captures:
            return False
        return op.attribute("axis", 0) == 0 and not op.operands[1].type.shape

    def run(self, given: Cotangents) -> Cotangents:
        floats, count = self._floats, len(self._state)
        initial = filled([given[k] for k in floats], [self._state[k] for k in floats])
        initial += [zeros_like(Tensor(value)) for value in self._dense]
        body = lect.trace_region(
            lambda i, *state: self._iteration(i, state, given[count:]),
            (n := lect.constant(self._count, np.int64)),
            *initial,
        )
        results = iter(nn.loop(n, np.True_, *initial, body=body))
        of_state = {k: next(results) for k in floats}
        totals = {value: next(results) for value in self._dense}
        for pick in self._picks:
            table, places, rows = pick.operands[0], next(results), next(results)
            start = totals.get(table, zeros_like(Tensor(table)))
            totals[table] = nn.scatter_nd(start, places[:, None], rows, reduction="add")
        return [*map(of_state.get, range(count)), *map(totals.get, self._captures)]

    def _iteration(self, i: Tensor, carried: Sequence[Tensor], of_rows: Cotangents) -> list[Any]:
        t, tape, count = (
            lect.constant(self._count - 1, np.int64) - i,
            Tape(self._dense),
            len(self._state),
        )
        state = [nn.gather(stack, t) for stack in self._history]
        state = [tape.source(x) if k in self._floats else x for k, x in enumerate(state)]
        picked = {pick.result: pick.result for pick in self._picks}
        results = tape.replay(self._block, [x.value for x in (t, *state)], picked, detaches=True)
        later = dict(zip(self._floats, carried, strict=False))
        seeds = [
            *map(later.get, range(count)),
            *(g if g is None else nn.gather(g, t) for g in of_rows),
        ]
        outputs = results[1 : 1 + len(seeds)]
        found = tape.backward(outputs, _shaped(seeds, outputs))

        def cotangent(value: Value) -> Tensor:
            return filled([found.get(value)], [value])[0]

        sums = zip(self._dense, carried[len(self._floats) :], strict=True)
        following = [cotangent(state[k].value) for k in self._floats]
        following += [total + found[value] if value in found else total for value, total in sums]
        for source in picked.values():
            assert source.op and source.op.operands[0].op
            following += [Tensor(source.op.operands[0].op.operands[1]), cotangent(source)]
        return [np.True_, *following]


RECORDERS.update({nn.if_.name: _if, nn.loop.name: _loop})
