"""The gradient of `kernel.scan`: a linear scan the other way, and then that of one step.

For `h[t] = f(h[t - 1], x[t])`, the whole cotangent of `h[t]` is `total[t] = g[t] + slope[t + 1] *
total[t + 1]`, where `slope` is the derivative of f by its first argument.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import lect
import lect_kernel as kernel
import lect_nn_ops as nn
from lect import Operation, Tensor, Value
from lect_autodiff.rules.formulas import Spelling
from lect_autodiff.tape import RECORDERS, Cotangents, Tape, clone, is_inexact


def _previous(spelling: Spelling, carried: Operation) -> Tensor:
    """What each step was given: the result of the step before, or at first the initial value."""
    scan, domain = spelling.op, spelling.domain
    axis, result = scan.attribute("axis"), Tensor(scan.results[carried.attribute("result")])
    key: list[Any] = [lect.sizes.symbol(index) for index in domain.loops]
    step, first = (
        list(domain.loops)[axis],
        result.shape[axis] - 1 if scan.attribute("reverse") else 0,
    )
    is_first = domain.over(lambda at: at[step] == first, key[axis])
    key[axis] += 1 if scan.attribute("reverse") else -1
    (initial,) = spelling.spell(carried.regions[0].block, domain)
    before = spelling.call(nn.select, is_first, initial, domain.read(result, key))
    return spelling.tape.source(before) if is_inexact(before.value) else before


def _pullback(tape: Tape, op: Operation, given: Cotangents) -> Cotangents:
    spelling, shape = Spelling(op, tape), op.results[0].type.shape
    previous: dict[int, Tensor] = {}
    for inner in (inner for inner in spelling.block if inner.name == "kernel.carried"):
        previous[inner.attribute("result")] = spelling.values[inner.result] = _previous(
            spelling, inner
        )
    results = [
        spelling.call(lambda x: nn.broadcast_to(x, shape=shape), x)
        for x in spelling.spell(spelling.block, spelling.domain)
    ]
    floats = [k for k, result in enumerate(op.results) if is_inexact(result)]
    slopes = {}
    for k in floats:
        found = spelling.tape.backward(
            [results[k].value], [lect.constant(1, results[k].element_type)]
        )
        slopes[k] = {j: found[x.value] for j, x in previous.items() if x.value in found}

    def step(carried: Sequence[kernel.Scalar], *at: kernel.Scalar) -> tuple[Any, ...]:
        """It carries what the later steps add to the cotangent of each result."""
        totals = {
            k: later if (g := given[k]) is None else later + kernel.element(g, at)
            for k, later in zip(floats, carried[len(floats) :], strict=True)
        }
        earlier = [
            [
                _times(totals[k], kernel.element(slopes[k][j], at), tape.is_masked)
                for k in floats
                if j in slopes[k]
            ]
            for j in floats
        ]
        return *totals.values(), *(sum(terms[1:], terms[0]) if terms else 0 for terms in earlier)

    types = tuple(results[k].element_type for k in floats) * 2
    direction = {"axis": op.attribute("axis"), "reverse": not op.attribute("reverse")}
    totals = kernel.scan(shape, step, initial=(0,) * len(types), dtype=types, **direction)
    return spelling.cotangents([results[k] for k in floats], totals[: len(floats)], tape.is_masked)


def _times(cotangent: kernel.Scalar, slope: kernel.Scalar, is_masked: bool) -> Any:
    return np.where(cotangent == 0, 0, cotangent * slope) if is_masked else cotangent * slope


def _scan(tape: Tape, op: Operation, values: Mapping[Value, Value]) -> Sequence[Value]:
    copy = clone(op, values)
    tape.record(copy, copy.operands, copy.results, lambda given: _pullback(tape, copy, given))
    return copy.results


RECORDERS["kernel.scan"] = _scan
