"""Runs a program on a target that takes only some ops, and on its fallback."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from lect.compilation.partitions import Partition, partition
from lect.errors import LectError
from lect.execution.executable import Executable
from lect.execution.steps import ExpandedWeights, Step, StepCost
from lect.execution.target import CompileOptions, Target
from lect.ir.cloning import Cloner
from lect.ir.op_interfaces import ConstantLike
from lect.ir.operation import Operation, Value
from lect.program import ENTRY, LIKELY_SIZES, Program

Compiler: TypeAlias = Callable[[Program, Target], Executable]


def compile_with_fallback(
    program: Program, target: Target, options: CompileOptions, compile: Compiler
) -> Executable:
    """`compile` takes a program through all the passes of another target."""
    chain = [target]
    while chain[-1].fallback:
        chain.append(program.ir_context.find_target(chain[-1].fallback))
        if chain[-1] in chain[:-1]:
            names = " -> ".join(each.name for each in chain)
            raise LectError(f"the fallbacks of targets form a cycle: {names}")
    parts = []
    for part in partition(program, target.takes):
        if part.is_taken:
            parts.append((part, target.compile(part.program, options), target.name))
        else:
            parts.append((part, compile(part.program, chain[1]), chain[1].name))
    return PartitionedExecutable(program, parts)


class PartitionedExecutable(Executable):
    """Its `program` is those of its parts, end to end. Values pass between them as arrays."""

    def __init__(self, whole: Program, parts: Sequence[tuple[Partition, Executable, str]]) -> None:
        self._inputs, self._outputs = [*whole.inputs.values()], [*whole.outputs.values()]
        self._parts = [(part, executable) for part, executable, _ in parts]
        joined = Program.create(whole.ir_context, {n: v.type for n, v in whole.inputs.items()})
        values = dict(zip(self._inputs, joined.inputs.values(), strict=True))
        self._steps: list[dict[Step | None, Step]] = []
        """For each part, the step of this executable that each of its own is."""
        self._expanded: list[ExpandedWeights] = []
        for part, executable, target in parts:
            self._join(joined, values, part, executable, target)
        joined.set_outputs([values[value] for value in self._outputs], [*whole.outputs])
        joined.state = whole.state
        joined.expect_sizes(whole.main.subject.attribute(LIKELY_SIZES, {}))
        super().__init__(joined)
        self.threads = max(executable.threads for _, executable in self._parts)
        self.host_ops = tuple({op: None for _, each in self._parts for op in each.host_ops})

    def _join(
        self,
        joined: Program,
        values: dict[Value, Value],
        part: Partition,
        executable: Executable,
        target: str,
    ) -> None:
        source, builder = executable.program, joined.builder()
        for name, function in source.functions.items():
            if name != ENTRY and name not in joined.functions:
                joined.module.regions[0].block.insert(Cloner().op(function.subject))
        operands = [values[value] for value in part.inputs]
        cloner = Cloner(dict(zip(source.inputs.values(), operands, strict=True)))
        copies: dict[Operation, Operation] = {}
        for op in source:
            copies.update(zip(op.walk(), builder.insert(cloner.op(op)).walk(), strict=True))

        def moved(given: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(cloner.values.get(value, value) for value in given)

        results = moved([*source.outputs.values()])
        values.update(zip(part.outputs, results, strict=True))
        steps: dict[Step | None, Step] = {
            step: replace(
                step,
                ops=tuple(copies.get(op, op) for op in step.ops),
                operands=moved(step.operands),
                results=moved(step.results),
                target=step.target or target,
            )
            for step in executable.steps
        }
        # A part that does not tell its steps is one.
        if not steps and (ops := [copies[op] for op in source if not op.has(ConstantLike)]):
            name = f"{target}_{len(self._steps)}"
            steps[None] = Step(tuple(ops), tuple(operands), results, name, target=target)
        self._steps.append(steps)
        self._expanded += [
            replace(each, op=copies[each.op]) for each in executable.expanded_weights
        ]

    @property
    def steps(self) -> Sequence[Step]:
        return [step for steps in self._steps for step in steps.values()]

    @property
    def expanded_weights(self) -> Sequence[ExpandedWeights]:
        return self._expanded

    def execute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return self._run(inputs, None)

    def profile(self, inputs: Sequence[Any] | Mapping[str, Any]) -> Mapping[Step, StepCost]:
        self._run(inputs, costs := dict[Step, StepCost]())
        return costs

    def _run(
        self, inputs: Sequence[Any] | Mapping[str, Any], costs: dict[Step, StepCost] | None
    ) -> list[Any]:
        arrays = dict(zip(self._inputs, self.accept(inputs)[0], strict=True))
        last_reader = {value: part for part, _ in self._parts for value in part.inputs}
        for (part, executable), steps in zip(self._parts, self._steps, strict=True):
            operands, start = [arrays[value] for value in part.inputs], time.perf_counter()
            arrays.update(zip(part.outputs, executable.execute(operands), strict=True))
            if costs is not None and None in steps:
                costs[steps[None]] = StepCost(1, time.perf_counter() - start)
            elif costs is not None:
                costs |= {steps[step]: cost for step, cost in executable.profile(operands).items()}
            for value in part.inputs:
                if last_reader[value] is part and value not in self._outputs:
                    del arrays[value]
        # An output shares no memory with an input, or with another output.
        given, results = set(self._inputs), []
        for value in self._outputs:
            is_shared = value in given and hasattr(arrays[value], "copy")
            results.append(arrays[value].copy() if is_shared else arrays[value])
            given.add(value)
        return results
