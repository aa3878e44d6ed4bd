"""Turns fused steps into a plan. Each distinct kernel is written once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable

import lect
from lect_kernel.compiler.buffers import plan_buffers
from lect_kernel.compiler.code import KernelCode, Routine
from lect_kernel.compiler.fusion import Fused, fuse
from lect_kernel.compiler.graph import Buffer, Graph, Guard, Node
from lect_kernel.compiler.grouping import Group, OpenGroup
from lect_kernel.compiler.plan import HostStep, Launch, Plan, Segment
from lect_kernel.compiler.stages import Stage, Wiring, write_launch, write_stage
from lect_kernel.language import ops


def make_plan(graph: Graph, schedule: Callable[[Group], KernelCode]) -> Plan:
    return _Planner(schedule).plan(graph)


class _Planner:
    def __init__(self, schedule: Callable[[Group], KernelCode]) -> None:
        self._schedule = schedule
        self._stages: dict[Hashable, Stage] = {}
        self._kernels: dict[Hashable, KernelCode] = {}
        self._setup = Segment()
        self._steps: list[Segment | HostStep] = [Segment()]
        self._open: dict[Buffer, OpenGroup] = {}
        self._readers: Counter[Buffer] = Counter()

    def plan(self, graph: Graph) -> Plan:
        steps = [Wiring(step) if isinstance(step, Fused) else step for step in fuse(graph)]
        self._readers.update(b for s in steps if not isinstance(s, Guard) for b in s.inputs)
        for step in steps:
            if isinstance(step, Guard):
                self._segment.guards.append(step)
            elif isinstance(step, Node):
                self._close(list(self._open))
                regions = [make_plan(g, self._schedule) if g else None for g in step.regions]
                self._steps += [HostStep(step, regions), Segment()]
            elif step.fused.root.op.definition is ops.call:
                self._add_call(step)
            elif step.fused.launch or step.fused.root.is_launch:
                self._add_launch(step)
            else:
                self._add_stage(step)
        self._close(list(self._open))
        kept = [s for s in self._steps if isinstance(s, HostStep) or s.launches or s.guards]
        read_later = set(graph.outputs)
        for part in (*reversed(kept), self._setup):
            if isinstance(part, Segment):
                plan_buffers(part, read_later)
                read_later.update(b for launch in part.launches for b in launch.inputs)
            else:
                read_later.update(part.inputs)
        if len(kept) == 1 and isinstance(only := kept[0], Segment):
            # In the plan's own order, the segment can be called in its place.
            only.inputs = [b for b in graph.inputs if isinstance(b.type, lect.ShapedType)]
            only.outputs.sort(key=graph.outputs.index)
        return Plan(graph.inputs, graph.outputs, graph.captured, self._setup, kept)

    @property
    def _segment(self) -> Segment:
        segment = self._steps[-1]
        assert isinstance(segment, Segment)
        return segment

    def _add_call(self, wiring: Wiring) -> None:
        node = wiring.fused.root
        name, arguments, text = map(node.op.attribute, ("routine", "arguments", "text"))
        code = KernelCode(lect.Block(), 0, 0, Routine(name, tuple(arguments), tuple(text)))
        self._close(node.inputs)
        self._append(code, node.inputs, wiring.fused.outputs, [wiring])

    def _add_launch(self, wiring: Wiring) -> None:
        self._close(wiring.inputs)
        if wiring.key not in self._kernels:
            self._kernels[wiring.key] = write_launch(wiring)
        self._append(self._kernels[wiring.key], wiring.inputs, wiring.fused.outputs, [wiring])

    def _add_stage(self, wiring: Wiring) -> None:
        if wiring.key not in self._stages:
            self._stages[wiring.key] = write_stage(wiring)
        stage, result = self._stages[wiring.key], wiring.fused.outputs[0]
        near = [
            self._open[b]
            for b in wiring.inputs
            if b in self._open and b.is_static == result.is_static
        ]
        group = next((g for g in dict.fromkeys(near) if g.add(wiring, stage)), None)
        if group is None:
            group = OpenGroup()
            group.add(wiring, stage)
        self._close([buffer for buffer in wiring.inputs if self._open.get(buffer) is not group])
        self._open[result] = group

    def _close(self, buffers: list[Buffer]) -> None:
        """Launches the open groups that compute any of these."""
        for buffer in buffers:
            if (pending := self._open.get(buffer)) is None:
                continue
            results = pending.results
            inside = Counter(b for wiring in pending.wirings for b in wiring.inputs)
            group, arguments = pending.close({b for b in results if self._readers[b] > inside[b]})
            for result in results:
                del self._open[result]
            if group not in self._kernels:
                self._kernels[group] = self._schedule(group)
            inputs = [b for b in arguments if b not in results]
            self._append(self._kernels[group], inputs, arguments[len(inputs) :], pending.wirings)

    def _append(
        self, code: KernelCode, inputs: list[Buffer], outputs: list[Buffer], wirings: list[Wiring]
    ) -> None:
        if outputs:
            nodes = [node for wiring in wirings for node in wiring.nodes]
            segment = self._setup if outputs[0].is_static else self._segment
            segment.launches.append(Launch(code, inputs, outputs, nodes))
