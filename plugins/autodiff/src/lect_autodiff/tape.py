"""The tape: it notes how each value depends on the sources, and then runs that backwards."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import lect
import lect_nn_ops as nn
from lect import LectError, Operation, Tensor, Value
from lect_autodiff.dialect import Differentiable, stop_gradient

Cotangents: TypeAlias = Sequence[Tensor | None]
"""One for each of some values. None stands for zeros."""

Pullback: TypeAlias = Callable[[Cotangents], Cotangents]

Recorder: TypeAlias = Callable[["Tape", Operation, Mapping[Value, Value]], Sequence[Value[Any]]]
"""Builds an op again on the mapped operands, and records its pullback. It gives the results."""

RECORDERS: dict[str, Recorder] = {}
"""By the name of the op. The modules of rules fill this."""


class _Entry(NamedTuple):
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    pullback: Pullback
    source: Operation


class Tape:
    """A value is active if it is of floats and depends on a source."""

    def __init__(self, sources: Iterable[Value] = ()) -> None:
        self.active = set(sources)
        self._entries: list[_Entry] = []
        self.is_masked = False
        """Whether the cotangents are, of the pullback that is running."""

    def record(
        self, op: Operation, inputs: Sequence[Value], outputs: Sequence[Value], pullback: Pullback
    ) -> None:
        if not self.active.isdisjoint(inputs):
            self.active.update(filter(is_inexact, outputs))
            self._entries.append(_Entry(inputs, outputs, pullback, op))

    def call(self, function: Callable[..., Any], *arguments: Tensor) -> list[Tensor]:
        """Traces a function, and gives its results as a list."""
        with traced(function, *arguments) as block:
            return [*map(Tensor, self.replay(block, [x.value for x in arguments]))]

    def replay(
        self,
        block: lect.Block,
        arguments: Sequence[Value],
        watched: dict[Value, Value] | None = None,
        detaches: bool = False,
    ) -> list[Value[Any]]:
        """Builds a block's ops here. The keys of `watched` become sources, and get their copies.

        With `detaches`, their cotangents go no further.
        """
        values = _Copies(zip(block.arguments, arguments, strict=True))
        for op in block:
            if op is block.terminator:
                return [values[value] for value in op.operands]
            own = [result for result in op.results if result in (watched or ())]
            results = clone(op, values).results if own and detaches else self.replay_op(op, values)
            values.update(zip(op.results, results, strict=True))
            for result in own:
                assert watched is not None
                values[result] = watched[result] = self.source(Tensor(values[result])).value
        return []

    def source(self, x: Tensor) -> Tensor:
        """A copy of x that is active, and whose cotangent is that of its own uses."""
        copy = nn.identity(x)
        assert copy.value.op is not None
        self.record(copy.value.op, [x.value], [copy.value], lambda cotangents: cotangents)
        self.active.add(copy.value)
        return copy

    def replay_op(self, op: Operation, values: Mapping[Value, Value]) -> Sequence[Value[Any]]:
        is_active = not self.active.isdisjoint(values[value] for value in reads(op))
        if not is_active or op.definition is stop_gradient or not any(map(is_inexact, op.results)):
            return clone(op, values).results
        if op.has(Differentiable):
            return self._with_own_rule(op, values)
        return RECORDERS.get(op.name, Tape.through_body)(self, op, values)

    def _with_own_rule(self, op: Operation, values: Mapping[Value, Value]) -> Sequence[Value[Any]]:
        copy = clone(op, values)
        rule = copy.interface(Differentiable)
        assert rule is not None
        self.record(copy, copy.operands, copy.results, lambda given: by_rule(rule.vjp, copy, given))
        return copy.results

    def through_body(self, op: Operation, values: Mapping[Value, Value]) -> Sequence[Value[Any]]:
        """The op stays, with its fast kernel, and its body is computed again for the pullback."""
        operands = [values[value] for value in op.operands]
        with _body_of(op) as body:
            if body is not None and not all(map(_is_repeatable, body)):
                return self.replay(body, operands)
        copy = clone(op, values)
        self.record(copy, reads(copy), copy.results, lambda given: self.by_body(copy, given))
        return copy.results

    def by_body(self, op: Operation, cotangents: Cotangents) -> Cotangents:
        with _body_of(op) as body:
            if body is None:
                advice = "attach a lect_autodiff.Differentiable to it, or use stop_gradient"
                raise op.error(
                    "has neither a body nor a rule for its gradient", LectError, [advice]
                )
            return self.pull_back(body, op.operands, cotangents)

    def pull_back(
        self, block: lect.Block, operands: Sequence[Value], cotangents: Cotangents
    ) -> Cotangents:
        """Computes a block again, and gives the cotangents of its operands."""
        tape = Tape()
        arguments = [tape.source(Tensor(x)).value if x in self.active else x for x in operands]
        found = tape.backward(tape.replay(block, arguments), cotangents, self.is_masked)
        return [found.get(argument) for argument in arguments]

    def backward(
        self, outputs: Sequence[Value], cotangents: Cotangents, is_masked: bool = False
    ) -> dict[Value, Tensor]:
        """The cotangent of each active value that the outputs depend on.

        A cotangent is masked if a select has put zeros into it. Where such a zero meets an infinite
        derivative, as in `where(x > 0, sqrt(x), 0)`, the product is taken for zero.
        """
        found: dict[Value, Tensor] = {}
        masked: set[Value] = set()

        def add(values: Sequence[Value], terms: Cotangents, is_masked: bool) -> None:
            for value, term in zip(values, terms, strict=True):
                if term is not None and value in self.active:
                    term = summed_to(term, Tensor(value))
                    found[value] = found[value] + term if value in found else term
                    masked.update([value] * is_masked)

        add(outputs, cotangents, is_masked)
        builder = lect.Builder.current()
        for inputs, results, pullback, op in reversed(self._entries):
            if found.keys().isdisjoint(results):
                continue
            if any(Tensor(value).element_type.kind == "c" for value in results if value in found):
                raise op.error("gives complex numbers, which cannot be differentiated", LectError)
            outer, builder.location = builder.location, op.location or builder.location
            self.is_masked = not masked.isdisjoint(results)
            terms = pullback(given := [found.get(value) for value in results])
            if self.is_masked and op.has(lect.Elementwise) and op.definition not in _LINEAR:
                terms = [_cleared(term, given[0]) for term in terms]
            add(inputs, terms, self.is_masked or op.definition is nn.select)
            builder.location = outer
        return found


_LINEAR = nn.add, nn.subtract, nn.negative, nn.select, nn.cast


def _cleared(term: Tensor | None, cotangent: Tensor | None) -> Tensor | None:
    if term is None or cotangent is None or term.shape != cotangent.shape:
        return term
    return nn.select((cotangent == 0) & (term != term), 0, term)


class _Copies(dict[Value, Value]):
    def __missing__(self, value: Value) -> Value:
        return value  # It is from outside the block.


def clone(op: Operation, values: Mapping[Value, Value]) -> Operation:
    copy = lect.Builder.current().clone(op, values)
    copy.location = op.location or copy.location
    return copy


def reads(op: Operation) -> list[Value]:
    return [*op.operands, *(value for region in op.regions for value in region.captures())]


def is_inexact(value: Value) -> bool:
    return isinstance(value.type, lect.ShapedType) and value.type.element_type.kind in "fc"


@contextmanager
def traced(function: Callable[..., Any], *arguments: Tensor | Value) -> Iterator[lect.Block]:
    """The ops of a function, in a block that is no part of the program."""
    block = lect.trace_region(function, *arguments).block
    try:
        yield block
    finally:
        for op in reversed(block):  # They would stay among the users of what they capture.
            op.erase()


@contextmanager
def _body_of(op: Operation) -> Iterator[lect.Block | None]:
    definition = op.definition

    def body(*operands: Any) -> Any:
        return definition and definition.inline(op, [getattr(x, "value", x) for x in operands])

    with traced(body, *op.operands) as block:
        yield block if block.terminator and block.terminator.operands else None


def _is_repeatable(op: Operation) -> bool:
    if not any(map(op.has, (lect.Pure, lect.AssertionLike, lect.Terminator))):
        return False
    if op.has(lect.LowLevel) or op.has(lect.Elementwise) or op.name in RECORDERS or not op.results:
        return True
    with _body_of(op) as body:
        return body is None or all(map(_is_repeatable, body))


def by_rule(rule: Callable[..., Any], op: Operation, cotangents: Cotangents) -> Cotangents:
    """Calls `rule(cotangent, *operands, **attributes)`, and gives a cotangent for each operand."""
    assert op.definition is not None
    given = filled(cotangents, op.results)
    arguments = op.definition.arguments(op, [*map(Tensor, op.operands)])
    returned = rule(
        given[0] if len(given) == 1 else tuple(given), *arguments, **op.definition.keywords(op)
    )
    terms = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(terms) == len(arguments):  # Leaves out the absent operands, and spreads the lists.
        pairs = [(x, term) for x, term in zip(arguments, terms, strict=True) if x is not None]
        terms = [
            t
            for x, term in pairs
            for t in (term or [None] * len(x) if isinstance(x, list) else [term])
        ]
    if len(terms) != len(op.operands):
        message = f"its rule gives {len(terms)} cotangents for {len(op.operands)} operands"
        raise op.error(message, LectError)
    return terms


def zeros_like(x: Tensor) -> Tensor:
    return nn.broadcast_to(lect.constant(0, x.element_type), shape=x.shape)


def filled(cotangents: Cotangents, values: Sequence[Value]) -> list[Tensor]:
    pairs = zip(cotangents, values, strict=True)
    return [zeros_like(Tensor(value)) if given is None else given for given, value in pairs]


def summed_to(cotangent: Tensor, x: Tensor) -> Tensor:
    """Undoes the broadcasting of x, and gives its type."""
    if cotangent.type is x.type:
        return cotangent
    shape = (1,) * (cotangent.ndim - x.ndim) + x.shape
    if cotangent.ndim < x.ndim:
        cotangent = cotangent.reshape(*[1] * (x.ndim - cotangent.ndim), *cotangent.shape)
    pairs = list(enumerate(zip(cotangent.shape, shape, strict=True)))
    if axes := [axis for axis, (own, wanted) in pairs if wanted == 1 != own]:
        cotangent = nn.reduce_sum(cotangent, axes=axes, keepdims=True)
    if cotangent.shape != shape:
        cotangent = nn.broadcast_to(cotangent, shape=shape)
    return cotangent.reshape(x.shape).astype(x.element_type)
