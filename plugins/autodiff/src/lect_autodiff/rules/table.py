"""The two ways to declare the gradient of one of lect's own ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import lect
from lect import Operation, Tensor, Value
from lect_autodiff.tape import RECORDERS, Cotangents, Tape, by_rule, clone, traced


def rule(*ops: lect.OpDefinition) -> Callable[[Callable[..., Any]], None]:
    """Declares `function(cotangent, result, *operands, **attributes)`, as `Differentiable.vjp` is.

    Where it gives `NotImplemented`, the op's body is differentiated.
    """

    def declare(function: Callable[..., Any]) -> None:
        def record(tape: Tape, op: Operation, values: Mapping[Value, Value]) -> Sequence[Value]:
            copy = clone(op, values)
            results = [*map(Tensor, copy.results)]

            def with_result(cotangent: Any, *operands: Any, **attributes: Any) -> Any:
                result = results[0] if len(results) == 1 else results
                terms = function(cotangent, result, *operands, **attributes)
                if terms is NotImplemented:
                    raise _Declined
                return terms

            def pullback(cotangents: Cotangents) -> Cotangents:
                try:
                    return by_rule(with_result, copy, cotangents)
                except _Declined:
                    return tape.by_body(copy, cotangents)

            tape.record(copy, copy.operands, copy.results, pullback)
            return copy.results

        RECORDERS.update({op.name: record for op in ops})

    return declare


class _Declined(Exception):
    pass


def restated(op: lect.OpDefinition) -> Callable[[Callable[..., Any]], None]:
    """Declares a function that computes an op from others, to be differentiated in its place."""

    def declare(function: Callable[..., Any]) -> None:
        def record(tape: Tape, old: Operation, values: Mapping[Value, Value]) -> Sequence[Value]:
            copy = clone(old, values)

            def again(*operands: Tensor) -> Any:
                return function(*op.arguments(copy, operands), **op.keywords(copy))

            def pullback(cotangents: Cotangents) -> Cotangents:
                with traced(again, *copy.operands) as block:
                    return tape.pull_back(block, copy.operands, cotangents)

            tape.record(copy, copy.operands, copy.results, pullback)
            return copy.results

        RECORDERS[op.name] = record

    return declare
