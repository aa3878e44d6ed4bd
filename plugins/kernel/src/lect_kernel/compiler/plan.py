"""A plan: the native segments and host steps that compute a block."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import lect
from lect import LectError
from lect_kernel.compiler.code import KernelCode
from lect_kernel.compiler.graph import Buffer, Guard, Node
from lect_kernel.evaluation import OUT_OF_RANGE


@dataclass(frozen=True)
class Launch:
    """One run of a kernel, which reads `inputs` and writes `outputs`: its arguments, in order."""

    code: KernelCode
    inputs: list[Buffer]
    outputs: list[Buffer]
    nodes: list[Node]
    """All that is fused into it: one for each code of a fault, from 1."""

    @property
    def sources(self) -> list[lect.Operation]:
        return [node.source for node in self.nodes]

    def fault(self, code: int) -> LectError:
        return self.sources[code - 1].error(OUT_OF_RANGE, LectError)


@dataclass(eq=False)
class Segment:
    """Launches that run as one native call, once the guards hold.

    Its other buffers are static, with their `data`, or share the `slots` of an arena.
    """

    launches: list[Launch] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    inputs: list[Buffer] = field(default_factory=list)
    outputs: list[Buffer] = field(default_factory=list)
    slots: list[list[Buffer]] = field(default_factory=list)


@dataclass(eq=False)
class HostStep:
    """An op that its NumPy kernel runs. Control flow is such an op, whose regions are plans."""

    node: Node
    regions: list[Plan | None]

    @property
    def inputs(self) -> list[Buffer]:
        return self.node.inputs

    @property
    def outputs(self) -> list[Buffer]:
        return self.node.outputs


@dataclass(eq=False)
class Plan:
    """`setup` runs once, and computes the static buffers."""

    inputs: list[Buffer]
    outputs: list[Buffer]
    captured: list[Buffer]
    setup: Segment
    steps: list[Segment | HostStep]

    def nested(self) -> Iterator[Plan]:
        """This plan and all inside it."""
        yield self
        for step in self.steps:
            for region in step.regions if isinstance(step, HostStep) else ():
                yield from region.nested() if region else ()
