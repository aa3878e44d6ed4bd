"""Describes a plan as `lect.Step`s, and turns the times of a run into their costs."""

from __future__ import annotations

import functools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import lect
from lect import Operation, Size, Value, sizes
from lect_kernel.compiler.backend import Backend
from lect_kernel.compiler.bufferize.accessors import KernelLaunch, Plan, Segment
from lect_kernel.compiler.bufferize.bodies import Body, HostCall
from lect_kernel.compiler.compression import Sources, stored_bytes
from lect_kernel.compiler.estimates import typical
from lect_kernel.compiler.functions import returned
from lect_kernel.runtime.cost_model import CostModel, OpCost, inner_regions


class Stopwatch:
    """The seconds of one call, kept apart for each op of the plan and each set of sizes."""

    def __init__(self) -> None:
        self._recorded = 0.0
        self.laps: defaultdict[tuple[Operation, tuple[tuple[str, int], ...]], list[Sequence[float]]]
        self.laps = defaultdict(list)

    def unrecorded(self) -> float:
        """A clock that skips what is recorded, so that a loop's time leaves out its body's."""
        return time.perf_counter() - self._recorded

    def record(self, op: Operation, symbols: Mapping[str, int], seconds: Sequence[float]) -> None:
        self._recorded += sum(seconds)
        self.laps[op, tuple(symbols.items())].append(seconds)


class Inspection:
    def __init__(self, plan: Plan, main: Body, backend: Backend) -> None:
        self._plan, self._backend = plan, backend
        source = plan.source.main.block
        self._values: dict[Value, Value[Any]] = {
            **dict(zip(main.outputs, returned(source), strict=True)),
            **dict(zip(main.inputs, source.arguments, strict=False)),
        }
        self._launches: dict[lect.Step, KernelLaunch] = {}
        self._regions: dict[Operation, Iterator[lect.Block]] = {}
        self._region_of: dict[lect.Step, lect.Block | None] = {}
        """For a step in control flow that an op's body holds, the region that it is part of."""
        self._steps_of = dict(self._describe(main, None))
        self.steps = tuple(step for steps in self._steps_of.values() for step in steps)

    def _describe(
        self, body: Body, region: lect.Block | None
    ) -> Iterator[tuple[Operation, list[lect.Step]]]:
        for node in body.nodes:
            if isinstance(node, Segment):
                steps = [self._of_launch(launch) for launch in node.launches]
                self._region_of.update(dict.fromkeys(steps, region))
                yield node.op, steps
                continue
            read, captured = list(node.inputs), self._of(node.captured)
            for inner in node.bodies:
                self._values.update(zip(inner.inputs[::-1], captured[::-1], strict=False))
                regions = self._regions.setdefault(node.source, inner_regions(node.source))
                yield from self._describe(inner, next(regions, None))
                read += inner.outputs
            values = self._of(read), self._of(node.outputs)
            where: dict[str, Any] = {
                "target": self._backend.name,
                "is_host": isinstance(node, HostCall),
            }
            yield node.op, [lect.Step((node.source,), *values, **where)]

    def _of_launch(self, launch: KernelLaunch) -> lect.Step:
        step = lect.Step(
            tuple(launch.sources),
            self._of(launch.inputs),
            self._of(launch.outputs),
            launch.code.name,
            functools.partial(self._backend.listings, launch),
            self._backend.name,
        )
        self._launches[step] = launch
        return step

    def _of(self, values: Iterable[Value]) -> tuple[Value[Any], ...]:
        """The source program's values for the plan's, or else stand-ins."""
        block = self._plan.source.main.block
        return tuple(self._values.setdefault(v, Value(v.type, block)) for v in values)

    def costs(self, stopwatch: Stopwatch) -> dict[lect.Step, lect.StepCost]:
        costs = {step: lect.StepCost() for step in self.steps}
        for (op, symbols), laps in stopwatch.laps.items():
            known = dict(symbols)
            for step, seconds in zip(self._steps_of[op], np.sum(laps, axis=0), strict=True):
                cost, (flops, traffic) = costs[step], self._work[step]
                cost.runs += len(laps)
                cost.seconds += float(seconds)
                cost.flops += len(laps) * _evaluate(flops, known)
                cost.bytes += len(laps) * _evaluate(traffic, known)
        return costs

    @functools.cached_property
    def _work(self) -> dict[lect.Step, tuple[Size, Size]]:
        """The arithmetic and the bytes of one run of each step."""
        # An op may take several steps, to pack, to multiply and to add a bias. It counts in one:
        # that which has its loops or sums, and of several the longest.
        shares = [
            (origin not in launch.origins("assists"), typical(launch.code.work), op, step)
            for step, launch in self._launches.items()
            for origin, op in zip(launch.origins(), step.ops, strict=True)
        ]
        ranked = sorted(shares, key=lambda share: share[:2])
        counted_in = {(op, self._region_of[step]): step for *_, op, step in ranked}
        model, found = CostModel(), {}
        for step in self.steps:
            region = self._region_of.get(step)
            costs = {
                op: model.of(op) if region is None else model.of_block(region) for op in step.ops
            }
            counted = [op for op in costs if counted_in.get((op, region), step) is step]
            footprint = OpCost.of_all([*costs.values()]).footprint
            found[step] = sum(costs[op].flops for op in counted), _traffic(step, footprint)
        return found


def expanded_weights(plan: Plan) -> list[lect.ExpandedWeights]:
    sources, found = Sources(), {}
    for segment in plan.segments.values():
        for launch in segment.launches:
            if segment.is_setup:
                sources.add(launch.outputs, launch.inputs)
                continue
            for value in launch.inputs:
                if value not in found and (packed := sources.packed_bytes(value)):
                    pairs = zip(launch.origins(), launch.sources, strict=True)
                    _, op = min(pairs, key=lambda pair: pair[0] in launch.origins("assists"))
                    found[value] = lect.ExpandedWeights(op, packed, stored_bytes(value))
    return list(found.values())


def _traffic(step: lect.Step, footprint: Size | None) -> Size:
    """A gather or a slice leaves most of its operand unread, and `footprint` bounds the rest."""
    total: Size = 0
    for value in {*step.operands, *step.results}:
        if isinstance(value.type, lect.ShapedType):
            count = sizes.product(value.type.shape)
            count = count if footprint is None else sizes.minimum(count, footprint)
            total += count * value.type.element_type.dtype.itemsize
    return total


def _evaluate(size: Size, symbols: Mapping[str, int]) -> int:
    """Sizes and indices that only the inside of an op knows, such as a ragged sum's, count as 1."""
    unknown = dict.fromkeys([*sizes.symbols(size), *sizes.indices(size)], 1)
    return sizes.evaluate(sizes.substitute(size, symbols), unknown)
