"""Describes a plan as `lect.Step`s, and turns the times of a run into their costs."""

from __future__ import annotations

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import lect
from lect import Size, Value, sizes
from lect_kernel.compiler.buffers import typical
from lect_kernel.compiler.effort import Effort, Efforts
from lect_kernel.compiler.graph import Buffer, Node
from lect_kernel.compiler.plan import HostStep, Launch, Plan, Segment

_Part: TypeAlias = Segment | HostStep


class Stopwatch:
    """The seconds of one call, kept apart for each set of sizes that a part of it ran with."""

    def __init__(self) -> None:
        self._recorded = 0.0
        self.laps: defaultdict[tuple[_Part, tuple[tuple[str, int], ...]], list[Sequence[float]]]
        self.laps = defaultdict(list)

    def unrecorded(self) -> float:
        """A clock that skips what is recorded, so that a loop's time leaves out its body's."""
        return time.perf_counter() - self._recorded

    def record(self, part: _Part, symbols: Mapping[str, int], seconds: Sequence[float]) -> None:
        self._recorded += sum(seconds)
        self.laps[part, tuple(symbols.items())].append(seconds)


class Inspection:
    def __init__(
        self, program: lect.Program, plan: Plan, listings: Callable[[Launch], Mapping[str, str]]
    ) -> None:
        self._listings = listings
        self._order = {op: at for at, op in enumerate(program.walk())}
        self._values: dict[Buffer, Value[Any]] = {
            **dict(zip(plan.outputs, program.outputs.values(), strict=True)),
            **dict(zip(plan.inputs, program.inputs.values(), strict=True)),
        }
        self._block = program.main.block
        segments = [s for inner in plan.nested() for s in inner.steps if isinstance(s, Segment)]
        nodes = [node for s in segments for launch in s.launches for node in launch.nodes]
        self._working = {node.source for node in nodes if not _is_view(node)}
        self._parts = dict(self._describe(plan))
        self.steps = tuple(step for steps in self._parts.values() for step in steps)

    def _describe(self, plan: Plan) -> Iterator[tuple[_Part, list[lect.Step]]]:
        for part in plan.steps:
            if isinstance(part, Segment):
                yield part, [self._of_launch(launch) for launch in part.launches]
                continue
            read = list(part.inputs)
            for region in filter(None, part.regions):
                inner = region.inputs[len(region.inputs) - len(region.captured) :]
                self._values.update(zip(inner, self._of(region.captured), strict=True))
                yield from self._describe(region)
                read += region.outputs
            yield part, [lect.Step((part.node.source,), self._of(read), self._of(part.outputs))]

    def _of_launch(self, launch: Launch) -> lect.Step:
        # A product that ends in a reshape is not also part of the kernel that reads through that.
        ops = {n.source for n in launch.nodes if not _is_view(n) or n.source not in self._working}
        return lect.Step(
            tuple(sorted(ops or set(launch.sources), key=self._order.__getitem__)),
            self._of(launch.inputs),
            self._of(launch.outputs),
            launch.code.name,
            functools.partial(self._listings, launch),
        )

    def _of(self, buffers: Sequence[Buffer]) -> tuple[Value[Any], ...]:
        return tuple(self._values.setdefault(b, Value(b.type, self._block)) for b in buffers)

    def costs(self, stopwatch: Stopwatch) -> dict[lect.Step, lect.StepCost]:
        costs = {step: lect.StepCost() for step in self.steps}
        for (part, symbols), laps in stopwatch.laps.items():
            known = dict(symbols)
            for step, seconds in zip(self._parts[part], np.sum(laps, axis=0), strict=True):
                cost, (flops, traffic) = costs[step], self._efforts[step]
                cost.runs += len(laps)
                cost.seconds += float(seconds)
                cost.flops += len(laps) * _evaluate(flops, known)
                cost.bytes += len(laps) * _evaluate(traffic, known)
        return costs

    @functools.cached_property
    def _efforts(self) -> dict[lect.Step, tuple[Size, Size]]:
        """The arithmetic and the bytes of one run of each step."""
        # An op may take several steps, to pack, to multiply and to add a bias. It counts in one:
        # that which has its loops or sums, and of several the longest.
        shares = [
            (node.formula is None or node.formula.reduces, typical(launch.code.work), node, step)
            for part, steps in self._parts.items()
            if isinstance(part, Segment)
            for launch, step in zip(part.launches, steps, strict=True)
            for node in launch.nodes
            if node.source in step.ops
        ]
        counted_in = {n.source: step for *_, n, step in sorted(shares, key=lambda s: s[:2])}
        efforts, found = Efforts(), {}
        for step in self.steps:
            of_ops = {op: efforts.of(op) for op in step.ops}
            flops = sum(e.flops for op, e in of_ops.items() if counted_in.get(op, step) is step)
            found[step] = flops, _traffic(step, Effort.of_all([*of_ops.values()]).reach)
        return found


def _is_view(node: Node) -> bool:
    return node.formula is not None and node.formula.view is not None


def _traffic(step: lect.Step, reach: Size | None) -> Size:
    """A gather or a slice leaves most of its operand unread, and `reach` bounds the rest."""
    total: Size = 0
    for value in {*step.operands, *step.results}:
        if isinstance(value.type, lect.ShapedType):
            count = sizes.product(value.type.shape)
            count = count if reach is None else sizes.minimum(count, reach)
            total += count * value.type.element_type.dtype.itemsize
    return total


def _evaluate(size: Size, symbols: Mapping[str, int]) -> int:
    """Sizes that only the inside of an op knows, such as a ragged sum's, count as 1."""
    return sizes.evaluate(size, {**dict.fromkeys(sizes.symbols(size), 1), **symbols})
