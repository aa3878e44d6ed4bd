"""Finds every way in which a pattern fits the ops that compute a value."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from lect.errors import LectError
from lect.ir.context import IrContext
from lect.ir.op_interfaces import Commutative, Pure
from lect.ir.operation import Operation, Value
from lect.ir.storage import exact_key
from lect.ir.type_interfaces import ShapedType
from lect.rewriting.editing import is_constant
from lect.rewriting.expansion import Expansion, expand, skeletons
from lect.rewriting.patterns import ArrayCall, OpCall, PatternConstant, PatternNode, PatternVariable

_COMPLETE = 1 << 20


@dataclass(frozen=True, slots=True)
class Match:
    """Where a pattern fits: its `ops`, the root first, and what its parameters are bound to."""

    ops: tuple[Operation, ...] = ()
    bindings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def root(self) -> Operation:
        return self.ops[0]


class Matcher:
    """Matches by backtracking, and remembers why the attempt that got furthest failed."""

    def __init__(self, ctx: IrContext) -> None:
        self._ctx = ctx
        self._skeletons: dict[ArrayCall, list[OpCall]] = {}
        self._expansions: dict[Hashable, Expansion | None] = {}
        self.forget_failure()

    def forget_failure(self) -> None:
        self.progress = -1
        self.reason: Callable[[], str] = str

    def fail(self, match: Match, reason: Callable[[], str], complete: bool = False) -> None:
        """`complete` says that the whole pattern fits, which is further than any partial match."""
        progress = len(match.ops) + len(match.bindings) + complete * _COMPLETE
        if progress > self.progress:
            self.progress, self.reason = progress, reason

    def forms(self, node: PatternNode) -> Sequence[OpCall]:
        """The op calls that `node` can stand for."""
        if not isinstance(node, ArrayCall):
            return [node] if isinstance(node, OpCall) else []
        if node not in self._skeletons:
            self._skeletons[node] = skeletons(self._ctx, node)
        return self._skeletons[node]

    def matches(
        self, node: PatternNode | None, value: Value | None, match: Match
    ) -> Iterator[Match]:
        """Each extension of `match` under which `node` computes `value`."""
        if isinstance(node, PatternVariable):
            if bound := self._bind(node.name, value, match):
                yield bound
        elif node is None or value is None:
            if node is None and value is None:
                yield match
            else:
                self.fail(match, lambda: "an optional operand is given on one side only")
        elif isinstance(node, OpCall):
            yield from self._op_call(node, value, match)
        elif isinstance(node, ArrayCall):
            yield from self._array_call(node, value, match)
        elif _holds(value, node.value):
            yield match
        else:
            wanted = "a constant" if node.value is None else f"the constant {node.value!s:.40}"
            self.fail(match, lambda: f"expected {wanted}, but found {describe(value)}")

    def _bind(self, name: str, found: Any, match: Match) -> Match | None:
        if name not in match.bindings:
            return Match(match.ops, {**match.bindings, name: found})
        earlier = match.bindings[name]
        if _same(earlier, found):
            return match
        self.fail(match, lambda: f"{name!r} is both {describe(earlier)} and {describe(found)}")
        return None

    def _op_call(self, node: OpCall, value: Value, match: Match) -> Iterator[Match]:
        op, definition = value.owner, node.definition
        if not isinstance(op, Operation) or op.kind.definition is not definition:
            self.fail(match, lambda: f"expected {definition.name}, but found {describe(value)}")
            return
        if op.results[node.index] is not value or (match.ops and not op.has(Pure)):
            self.fail(match, lambda: f"{describe(value)} is another result, or has an effect")
            return
        if op.regions:
            self.fail(match, lambda: f"{op.name} has a region, which a pattern cannot describe")
            return
        entered = self._attributes(node, op, Match((*match.ops, op), match.bindings))
        if entered is None:
            return
        pairs = _paired(node.operands, definition.arguments(op, op.operands))
        if pairs is None:
            self.fail(entered, lambda: f"{op.name} has another number of operands")
            return
        if _raises_rank(pairs):
            self.fail(entered, lambda: f"a constant operand of {op.name} adds dimensions")
            return
        yield from self._all(pairs, entered)
        if len(pairs) == 2 and op.has(Commutative) and pairs[0][1] is not pairs[1][1]:
            (first, left), (second, right) = pairs
            yield from self._all([(first, right), (second, left)], entered)

    def _attributes(self, node: OpCall, op: Operation, match: Match) -> Match | None:
        if not node.attributes:
            return match
        definition, declared = node.definition, node.definition.signature.attributes
        actual = definition.normal_keywords(op, definition.keywords(op))
        wanted = actual | {
            name: declared[name].convert(given, self._ctx)
            for name, given in node.attributes.items()
            if not isinstance(given, PatternVariable)
        }
        with suppress(LectError):  # An axis that these operands lack, say, which then differs.
            wanted = definition.normal_keywords(op, wanted)
        for name, given in node.attributes.items():
            if isinstance(given, PatternVariable):
                bound = self._bind(given.name, actual[name], match)
                if bound is None:
                    return None
                match = bound
            elif not _same(wanted[name], actual[name]):
                reason = f"{op.name} has {name}={actual[name]!r:.60}, not {wanted[name]!r:.60}"
                self.fail(match, reason.__str__)
                return None
        return match

    def _all(self, pairs: Sequence[tuple[Any, Any]], match: Match) -> Iterator[Match]:
        if not pairs:
            yield match
            return
        for extended in self.matches(*pairs[0], match):
            yield from self._all(pairs[1:], extended)

    def _array_call(self, node: ArrayCall, value: Value, match: Match) -> Iterator[Match]:
        # A skeleton has variables of its own, named by number, which no parameter can be.
        places = [str(at) for at in range(len(node.operands))]
        for skeleton in self.forms(node):
            for found in self._op_call(skeleton, value, match):
                operands = [found.bindings.get(place) for place in places]
                if None in operands:
                    continue
                pairs = list(zip(node.operands, operands, strict=True))
                for complete in self._all(pairs, Match(found.ops, match.bindings)):
                    if self._confirm(node, operands, value, complete):
                        yield complete

    def _confirm(self, node: ArrayCall, operands: list[Any], value: Value, match: Match) -> bool:
        types = [operand.type for operand in operands]
        key = (node, *types)
        if key not in self._expansions:
            self._expansions[key] = expand(self._ctx, node, types)
        exact = self._expansions[key]
        if exact is None or exact.type is not value.type:
            name, given = node.function.__name__, ", ".join(map(str, types))
            self.fail(match, lambda: f"{name} of {given} does not give {value.type}")
            return False
        bindings = {**match.bindings, **{str(at): v for at, v in enumerate(operands)}}
        return any(self._op_call(exact.root, value, Match(match.ops, bindings)))


def _paired(nodes: Sequence[Any], values: Sequence[Any]) -> list[tuple[Any, Any]] | None:
    if len(nodes) != len(values):
        return None
    pairs: list[tuple[Any, Any]] = []
    for node, value in zip(nodes, values, strict=True):
        if not isinstance(value, list) or isinstance(node, PatternVariable):
            pairs.append((node, value))
        elif isinstance(node, (list, type(None))) and len(node or ()) == len(value):
            pairs += zip(node or (), value, strict=True)
        else:
            return None
    return pairs


def _raises_rank(pairs: Sequence[tuple[Any, Any]]) -> bool:
    """Whether a number of the pattern could only be a constant that raises the result's rank."""
    numbers = [n for n, _ in pairs if isinstance(n, PatternConstant) and np.ndim(n.value) == 0]
    if not numbers:
        return False
    values = [v for _, v in pairs if isinstance(v, Value) and isinstance(v.type, ShapedType)]
    single = [v for v in values if is_single(v)]
    ranks = [len(v.type.shape) for v in values if v not in single]
    return bool(ranks) and any(len(v.type.shape) > max(ranks) for v in single)


def is_single(value: Value) -> bool:
    """Whether `value` is a constant of one element. Large ones are not read to find out."""
    shape = value.type.shape if isinstance(value.type, ShapedType) else ()
    return shape == (1,) * len(shape) and is_constant(value)


def _holds(value: Value, wanted: Any) -> bool:
    """Whether `value` is the constant `wanted`, after rounding if it holds floats."""
    if not is_constant(value) or wanted is None:
        return is_constant(value)
    if not isinstance(value.type, ShapedType):
        return bool(value.constant == wanted)
    wanted = np.asarray(wanted)
    if value.type.shape != wanted.shape and (wanted.ndim or not is_single(value)):
        return False
    actual = value.constant
    if value.type.element_type.kind != "f" or wanted.dtype.kind == "c":
        return bool((actual == wanted).all())
    with np.errstate(all="ignore"):
        return bool(wanted.astype(actual.dtype).tobytes() == actual.tobytes())


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Value) and isinstance(second, Value) and is_constant(first):
        ours, theirs = first.op, second.op
        return bool(
            ours and theirs and (ours.kind, ours.attributes) == (theirs.kind, theirs.attributes)
        )
    return first is second or exact_key(first) == exact_key(second)


def describe(found: Any) -> str:
    if not isinstance(found, Value):
        return f"{found!r:.60}"
    if found.op is None:
        return f"argument {found.index}"
    if is_single(found):
        return f"the constant {found.constant}"
    return f"{found.op.name} at {found.op.location}" if found.op.location else found.op.name
