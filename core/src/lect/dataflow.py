"""Sparse dataflow analysis: one fact for each value, found by a worklist, forward or backward."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from lect.errors import LectError
from lect.ir.op_interfaces import CallLike, LowLevel, RegionBranchLike
from lect.ir.operation import Operation, Value
from lect.ir.scopes import named_function
from lect.program import ENTRY, Program
from lect.rewriting.editing import editable_ops

T = TypeVar("T")

# A fact that changes more often than this, besides once for each use, is widened to `unknown`. So
# a loop that counts up is analysed in a few rounds.
_MAX_CHANGES = 8


class _Analysis(ABC, Generic[T]):
    @abstractmethod
    def unknown(self, value: Value[Any]) -> T:
        """The fact that holds whatever the program does: the top of the lattice."""

    @abstractmethod
    def join(self, a: T, b: T) -> T:
        """A fact that covers both. Facts are compared with `==`, and none is None."""


class ForwardAnalysis(_Analysis[T]):
    """Finds facts about each value from those about its operands, such as a range."""

    def transfer(self, op: Operation, operands: Sequence[T]) -> Sequence[T] | None:
        """The facts about an op's results. With None, they are unknown."""
        return None

    def run(self, program: Program) -> dict[Value[Any], T]:
        """The fact about each value, but for those in private functions that nothing calls."""
        ops = editable_ops(program.module)
        flow = _Flow(program, ops)
        solver = _Solver(self, flow.edges, ops[::-1])
        for op in ops:
            for value in _arguments(op):
                if value not in flow.entered:
                    solver.update(value, self.unknown(value))
        for op, changed in solver.visits():
            if all(value in solver.facts for value in op.operands):
                results = [value for value in op.results if value not in flow.entered]
                given = [solver.facts[value] for value in op.operands]
                facts = self.transfer(op, given) if results else None
                solver.assign(op, op.results, facts, results)
            solver.revisit(user for value in changed for user in value.users)
        return solver.facts


class BackwardAnalysis(_Analysis[T]):
    """Finds facts about each value from those about its uses, such as which bits are needed."""

    def transfer(self, op: Operation, results: Sequence[T | None]) -> Sequence[T | None] | None:
        """What an op needs of each operand. With None in place of the list, that is unknown.

        None in either list means that nothing needs the value.
        """
        return None

    def run(self, program: Program) -> dict[Value[Any], T]:
        """The fact about each value that something needs. Outputs are unknown."""
        ops = editable_ops(program.module)
        flow = _Flow(program, ops)
        solver = _Solver(self, [(to, source) for source, to in flow.edges], ops)
        for op in ops:
            for region in op.regions if op.has(LowLevel) else ():
                for value in region.captures():
                    solver.update(value, self.unknown(value))
        for op, changed in solver.visits():
            passed = flow.passed.get(op, ())
            operands = [value for at, value in enumerate(op.operands) if at not in passed]
            given = [solver.facts.get(value) for value in op.results]
            facts = self.transfer(op, given) if operands and op.results else None
            solver.assign(op, op.operands, facts, operands)
            solver.revisit(value.op for value in changed if value.op)
        return solver.facts


class _Flow:
    """The edges along which regions and calls pass a value on as it is.

    `entered` are the values that get theirs by edges alone, and `passed` has the positions of each
    op's operands that it does nothing else with.
    """

    def __init__(self, program: Program, ops: Sequence[Operation]) -> None:
        self.edges: list[tuple[Value, Value]] = []
        self.entered: set[Value] = set()
        self.passed: dict[Operation, set[int]] = defaultdict(set)
        escaping = {ENTRY, *(named_function(op) for op in ops if not op.has(CallLike))}
        functions = {
            name: function.block
            for name, function in program.functions.items()
            if len(function.subject.regions[0].blocks) == 1
        }
        for op in ops:
            if branch := op.interface(RegionBranchLike):
                for user, at, to in branch.edges():
                    self._add(user, at, to)
            elif (call := op.interface(CallLike)) and (body := functions.get(call.callee)):
                assert body.last is not None
                for at, argument in enumerate(body.arguments):
                    self._add(op, at, argument)
                for at, result in enumerate(op.results):
                    self._add(body.last, at, result)
        for name, function in program.functions.items():
            if (body := functions.get(name)) and body.last:
                if function.is_private and name not in escaping:
                    self.entered.update(body.arguments)
                else:  # Callers that the program does not show give and take anything.
                    self.entered.difference_update(body.arguments)
                    self.passed.pop(body.last, None)

    def _add(self, user: Operation, at: int, to: Value) -> None:
        self.edges.append((user.operands[at], to))
        self.entered.add(to)
        self.passed[user].add(at)


class _Solver(Generic[T]):
    def __init__(
        self, analysis: _Analysis[T], edges: Iterable[tuple[Value, Value]], ops: Sequence[Operation]
    ) -> None:
        """The last of `ops` is visited first."""
        self.facts: dict[Value, T] = {}
        self._analysis = analysis
        self._successors: dict[Value, list[Value]] = defaultdict(list)
        for source, to in edges:
            self._successors[source].append(to)
        self._ops, self._pending = set(ops), dict.fromkeys(ops)
        self._changed: list[Value] = []
        self._changes: Counter[Value] = Counter()
        self._widened: set[Value] = set()

    def visits(self) -> Iterator[tuple[Operation, list[Value]]]:
        """Each op to visit, and the list to which the visit adds the values that it changes."""
        while self._pending:
            yield self._pending.popitem()[0], self._changed
            self._changed.clear()

    def revisit(self, ops: Iterable[Operation]) -> None:
        self._pending.update(dict.fromkeys(op for op in ops if op in self._ops))

    def assign(
        self,
        op: Operation,
        values: Sequence[Value],
        facts: Sequence[T | None] | None,
        wanted: Sequence[Value],
    ) -> None:
        if facts is None:
            facts = [self._analysis.unknown(value) for value in values]
        if not isinstance(facts, list | tuple) or len(facts) != len(values):
            name = type(self._analysis).__name__
            message = f"{name}.transfer must give a list of {len(values)} facts, not {facts!r:.60}"
            raise op.error(message, LectError)
        for value, fact in zip(values, facts, strict=True):
            if fact is not None and value in wanted:
                self.update(value, fact)

    def update(self, value: Value, fact: T) -> None:
        pending = [(value, fact)]
        while pending:
            value, fact = pending.pop()
            if value in self.facts:
                fact = self._analysis.join(self.facts[value], fact)
                if value in self._widened or fact == self.facts[value]:
                    continue
                self._changes[value] += 1
                if self._changes[value] > _MAX_CHANGES + len(value.users):
                    fact = self._analysis.unknown(value)
                    self._widened.add(value)
            self.facts[value] = fact
            self._changed.append(value)
            pending += [(to, fact) for to in self._successors.get(value, ())]


def _arguments(op: Operation) -> list[Value]:
    regions = () if op.has(LowLevel) else op.regions
    return [value for region in regions for block in region.blocks for value in block.arguments]
