"""Producer-consumer fusion: which values are stored, and which are computed where they are read.

A view is inlined, and so is any other formula if each of its elements is then computed once, unless
its indices would grow too large. What is left are the roots. A root that reads a loop kernel's
result element for element becomes that kernel's epilogue.

    exp(x).T + 1        one root: each exp is read once
    x * exp(row)        two roots: each exp would be computed again for every row of x
    relu(x @ w + b)     the matmul, with the rest as its epilogue
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from lect import Operation, Size, Value, sizes
from lect_kernel.compiler.compression import Sources
from lect_kernel.compiler.fuse.composition import compose, has_outgrown
from lect_kernel.compiler.fuse.dataflow import MAX_DEPTH, Dataflow
from lect_kernel.compiler.fuse.formula import Access, AccessPattern, Formula
from lect_kernel.language import ops

_CHEAP = 4


@dataclass(eq=False)
class Cluster:
    """A root, the formulas inlined in it, and perhaps the loop kernel whose epilogue it is."""

    root: Operation
    results: Sequence[Value[Any]]
    """What it replaces: the root's results, or a reshape of them."""
    inlined: set[Operation] = field(default_factory=set)
    launch: Operation | None = None
    path: tuple[Access, ...] = ()
    """From the root to the result of `launch`."""


@dataclass(frozen=True)
class _Use:
    """One way in which a root reads a value: through `path`, from the root down."""

    root: Operation
    path: tuple[Access, ...] = ()
    repeats: bool = False
    indices: tuple[Size, ...] | None = field(default=None, compare=False)
    """The element that is read, where `path` is not empty."""

    @property
    def is_look_up(self) -> bool:
        return any(None in access.indices for access in self.path)

    def through(self, access: Access) -> _Use:
        if access.pattern is AccessPattern.IDENTITY:
            return self
        repeats = self.repeats or access.pattern is AccessPattern.REPEATING
        at = access.formula.indices if self.indices is None else self.indices
        return _Use(self.root, (*self.path, access), repeats, compose(access, at))

    def outgrows(self, access: Access) -> bool:
        if self.indices is None or access.pattern is AccessPattern.IDENTITY:
            return False
        return has_outgrown(compose(access, self.indices), self.indices, access.indices)


def find_clusters(flow: Dataflow) -> dict[Operation, Cluster]:
    """The clusters by their roots. An invocation that is in none is dead."""
    return _Clustering(flow).run()


class _Clustering:
    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._clusters: dict[Operation, Cluster] = {}
        self._sources = Sources()
        for op in filter(self._is_static, flow.kernels):
            self._sources.add(op.results, op.operands)

    def run(self) -> dict[Operation, Cluster]:
        flow, clusters = self._flow, self._clusters
        uses_of: defaultdict[Value, dict[_Use, None]] = defaultdict(dict)
        depths: defaultdict[Value, int] = defaultdict(int)
        for op in reversed(flow.kernels):
            if not any(value in flow.materialized or uses_of[value] for value in op.results):
                continue
            result = op.results[0]
            uses, depth = list(uses_of[result]), depths[result] + 1
            may_vanish = len(op.results) == 1 and result not in flow.materialized
            may_vanish &= not flow.is_scan(op)
            if may_vanish and self._is_only_reshaped(op, uses):
                # The elements are in the right order already: compute them straight into place.
                clusters[op] = Cluster(op, clusters.pop(uses[0].root).results)
                uses, depth = [_Use(op)], 0
            elif may_vanish and self._is_inlined(op, uses) and self._fits(op, uses, depth):
                for use in uses:
                    clusters[use.root].inlined.add(op)
            elif may_vanish and self._takes_epilogue(op, uses):
                cluster = clusters[uses[0].root]
                cluster.launch, cluster.path = op, uses[0].path
                uses, depth = [_Use(cluster.root)], 0
            else:
                clusters[op] = Cluster(op, op.results)
                uses, depth = [_Use(op)], 0
            for operand, use in self._reads(op, uses):
                uses_of[operand][use] = None
                depths[operand] = max(depths[operand], depth)
        return clusters

    def _reads(self, op: Operation, uses: list[_Use]) -> Iterator[tuple[Value, _Use]]:
        for use in uses:
            if formula := self._flow.formulas.get(op):
                for access in formula.accesses.values():
                    yield op.operands[access.operand], use.through(access)
            else:
                yield from ((operand, _Use(use.root, (), True)) for operand in op.operands)

    def _is_static(self, op: Operation) -> bool:
        return op.results[0] in self._flow.statics

    def _is_inlined(self, op: Operation, uses: list[_Use]) -> bool:
        if (formula := self._flow.formulas.get(op)) is None:
            return False
        if formula.view or (not op.operands and not formula.reduces and formula.cost <= _CHEAP):
            return True
        use = uses[0]
        if not formula.reduces and self._sources.packed_bytes(op.result):
            # Compressed weights are decoded where they are read, if each is then decoded once.
            dynamic = [use for use in uses if not self._is_static(use.root)]
            if dynamic == uses and all(use.is_look_up or not use.repeats for use in uses):
                return True
        if len(uses) > 1 or (formula.reduces and self._clusters[use.root].launch):
            return False
        if self._slows_scan(formula, use.root):
            return False
        if self._is_static(op) and not self._is_static(use.root):
            # Computing it once is best, unless that unpacks a table of which a few rows are read.
            is_smaller = sum(map(_bits, op.operands)) < _bits(op.result)
            return use.is_look_up and not formula.reduces and is_smaller
        return not use.repeats

    def _slows_scan(self, formula: Formula, root: Operation) -> bool:
        """By itself, a formula has vectors and threads along the scan's axis too."""
        steps = self._flow.formulas[root].steps if root in self._flow.formulas else None
        return steps is not None and (formula.reduces or not steps.can_take(formula.cost))

    def _fits(self, op: Operation, uses: list[_Use], depth: int) -> bool:
        accesses = self._flow.formulas[op].accesses.values()
        return depth <= MAX_DEPTH and not any(use.outgrows(a) for use in uses for a in accesses)

    def _takes_epilogue(self, op: Operation, uses: list[_Use]) -> bool:
        flow = self._flow
        if len(uses) != 1 or not flow.is_launch(op) or op in flow.destinations:
            return False
        use, cluster = uses[0], self._clusters[uses[0].root]
        formulas = map(flow.formulas.get, (use.root, *cluster.inlined))
        result = flow.kernels[op].regions[0].block.arguments[-1]
        return (
            not use.repeats
            and cluster.launch is None
            and self._is_static(op) == self._is_static(use.root)
            and all(access.is_invertible for access in use.path)
            and all(formula and not (formula.reduces or formula.steps) for formula in formulas)
            and all(user.definition is ops.write for user in result.users)
        )

    def _is_only_reshaped(self, op: Operation, uses: list[_Use]) -> bool:
        flow = self._flow
        if len(uses) != 1 or flow.is_view(op) or flow.is_launch(op):
            return False
        use, cluster = uses[0], self._clusters[uses[0].root]
        return (
            all(map(flow.is_view, (use.root, *cluster.inlined)))
            and all(access.pattern is AccessPattern.RESHAPE for access in use.path)
            and cluster.launch is None
            and self._is_static(op) == self._is_static(use.root)
        )


def _bits(value: Value[Any]) -> Size:
    bits: int = value.type.element_type.bits
    return sizes.product(value.type.shape) * bits
