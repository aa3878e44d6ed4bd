"""The order of a block after fusion. A group is launched when something outside first needs it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TypeAlias

import lect
from lect import Operation, Value
from lect_kernel.compiler.fuse.bodies import Body, FusionSignature, write_stage
from lect_kernel.compiler.fuse.dataflow import Dataflow
from lect_kernel.compiler.fuse.grouping import FusedFormula, StageGroup
from lect_kernel.compiler.fuse.producers import find_clusters
from lect_kernel.compiler.fuse.scans import ScanGroup
from lect_kernel.compiler.fuse.sharing import share_kernels
from lect_kernel.compiler.ops import EndsSegment

Item: TypeAlias = Operation | FusionSignature | StageGroup
"""An op that stays as it is, a loop kernel or a routine with what fused into it, or stages."""


def fused_order(block: lect.Block, flow: Dataflow) -> list[Item]:
    ordering, clusters = _Ordering(flow), find_clusters(flow)
    signatures = {op: FusionSignature(clusters[op], flow) for op in block if op in clusters}
    share_kernels(block, signatures.values())
    for op in block:
        if op in signatures:
            ordering.add_cluster(signatures[op])
        elif op not in flow.kernels:
            ordering.add_op(op, needs_all=op.has(EndsSegment) or op is block.terminator)
    return ordering.items


class _Ordering:
    def __init__(self, flow: Dataflow) -> None:
        self.items: list[Item] = []
        self._flow = flow
        self._bodies: dict[Hashable, Body] = {}
        self._open: dict[Value, StageGroup] = {}
        """The group that will compute each value."""
        self._reducers: dict[Value, Value] = {}
        """For each input of a reduction, the result of the latest."""

    def add_op(self, op: Operation, needs_all: bool) -> None:
        self._launch(list(self._open) if needs_all else ())
        self.items.append(op)

    def add_cluster(self, signature: FusionSignature) -> None:
        if signature.cluster.launch or signature.cluster.root not in self._flow.formulas:
            is_update = signature.cluster.root in self._flow.destinations
            self._launch(list(self._open) if is_update else signature.inputs)
            self.items.append(signature)
            return
        if signature.key not in self._bodies:
            self._bodies[signature.key] = write_stage(signature)
        stage = FusedFormula(signature, self._bodies[signature.key])
        steps = stage.formula.steps
        group = ScanGroup(stage, steps) if steps else self._join(stage) or StageGroup(stage)
        self._launch([value for value in signature.inputs if self._open.get(value) is not group])
        self._open.update(dict.fromkeys(stage.results, group))
        self._reducers.update(dict.fromkeys(stage.reduced_inputs, stage.result))

    def _join(self, stage: FusedFormula) -> StageGroup | None:
        statics = self._flow.statics

        def groups_of(values: Iterable[Value]) -> Iterable[StageGroup]:
            alike = [v for v in values if (v in statics) == (stage.result in statics)]
            return dict.fromkeys(self._open[value] for value in alike if value in self._open)

        for group in groups_of(stage.signature.inputs):
            if group.add_consumer(stage):
                return group
        siblings = [self._reducers[v] for v in stage.reduced_inputs if v in self._reducers]
        return next((group for group in groups_of(siblings) if group.add_sibling(stage)), None)

    def _launch(self, values: Iterable[Value]) -> None:
        """Closes the open groups that compute any of these."""
        for value in values:
            if group := self._open.get(value):
                for result in group.results:
                    del self._open[result]
                self.items.append(group)
