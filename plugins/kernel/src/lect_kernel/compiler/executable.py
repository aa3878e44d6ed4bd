"""Runs a plan, through a backend that knows the device."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import lect
from lect_kernel.compiler.budget import check_setups
from lect_kernel.compiler.code import KernelCode
from lect_kernel.compiler.graph import Buffer
from lect_kernel.compiler.grouping import Group
from lect_kernel.compiler.inspection import Inspection, Stopwatch
from lect_kernel.compiler.lowering import lower
from lect_kernel.compiler.machine import Machine, lowering_for
from lect_kernel.compiler.plan import HostStep, Launch, Plan, Segment
from lect_kernel.compiler.planning import make_plan

Runner: TypeAlias = Callable[[Sequence[Any], Mapping[str, int]], Sequence[Any]]
"""Runs a segment on its inputs and the values of the symbols, and gives new outputs."""


class Backend(ABC):
    """The part of a target that is the device's own."""

    name: str
    machine: Machine
    routines: Collection[str] = ()
    """The names that a `kernel.call` may give."""
    host_step_refusal: str | None = None
    """What to say of an op that has only a NumPy kernel, where such are not to be run."""

    @abstractmethod
    def schedule(self, group: Group) -> KernelCode:
        """Gives a group of formulas its loops."""

    @abstractmethod
    def load(self, segments: Sequence[Segment]) -> list[Runner]:
        """Compiles the segments' kernels. Static buffers get their `data` before it is needed."""

    def listings(self, launch: Launch) -> dict[str, str]:
        """The kernel in each language that it passes through, for people to read."""
        code = launch.code
        return {"Routine": repr(code.routine)} if code.routine else {"Kernel IR": code.text}

    def profile(
        self, runner: Runner, inputs: Sequence[Any], symbols: Mapping[str, int]
    ) -> tuple[Sequence[Any], Sequence[float]]:
        """Calls one of this backend's runners. Gives its outputs, and each launch's seconds."""
        raise lect.LectError(f"the target {self.name!r} cannot time its kernels")

    def to_device(self, array: np.ndarray[Any, Any]) -> Any:
        return np.asarray(array, order="C")

    def to_host(self, tensor: Any) -> np.ndarray[Any, Any]:
        return tensor  # type: ignore[no-any-return]

    def copy(self, tensor: Any) -> Any:
        return np.array(tensor, order="C")


def plan_for(program: lect.Program, backend: Backend) -> Plan:
    token = lowering_for.set(backend.machine)
    try:
        return make_plan(lower(program.main.block, backend.name), backend.schedule)
    finally:
        lowering_for.reset(token)


class PlanExecutable(lect.Executable):
    def __init__(self, program: lect.Program, backend: Backend) -> None:
        super().__init__(program)
        self.backend = backend
        self.plan = plan_for(program, backend)
        plans = list(self.plan.nested())
        check_setups(plans)
        steps = [step for plan in plans for step in plan.steps]
        on_host = [step.node.source for step in steps if isinstance(step, HostStep)]
        if on_host and backend.host_step_refusal:
            raise on_host[0].error(backend.host_step_refusal, lect.LectError)
        self.host_ops = tuple({op.name: None for op in on_host})
        setups = [plan.setup for plan in plans if plan.setup.launches]
        segments = [*setups, *(step for step in steps if isinstance(step, Segment))]
        for launch in (launch for segment in segments for launch in segment.launches):
            if (routine := launch.code.routine) and routine.name not in backend.routines:
                message = f"the target {backend.name} has no routine {routine.name!r}"
                raise launch.sources[0].error(message, lect.LectError)
        for buffer in {b for plan in plans for b in _read_by_calls(plan)}:
            if buffer.constant and buffer.is_static:
                lect.files.detach_weights(buffer.constant.subject)
                buffer.data = buffer.constant.storage
        self.runners = dict(zip(segments, backend.load(segments), strict=True))
        for setup in setups:
            for buffer, data in zip(setup.outputs, self.runners.pop(setup)((), {}), strict=True):
                buffer.data = data
        self._dying = {step: dying for plan in plans for step, dying in _last_uses(plan).items()}

    def execute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        arrays, symbols = self.accept(inputs)
        return self.run_on_host(self.plan, symbols, [], arrays)

    @functools.cached_property
    def _inspection(self) -> Inspection:
        return Inspection(self.program, self.plan, self.backend.listings)

    @property
    def steps(self) -> Sequence[lect.Step]:
        return self._inspection.steps

    def profile(
        self, inputs: Sequence[Any] | Mapping[str, Any]
    ) -> Mapping[lect.Step, lect.StepCost]:
        (arrays, symbols), stopwatch = self.accept(inputs), Stopwatch()
        self.run_on_host(self.plan, symbols, [], arrays, stopwatch)
        return self._inspection.costs(stopwatch)

    def run_on_host(
        self,
        plan: Plan,
        symbols: Mapping[str, int],
        captured: list[Any],
        arguments: Sequence[Any],
        stopwatch: Stopwatch | None = None,
    ) -> list[Any]:
        """`run_plan` from the host's arrays to the host's arrays."""
        given = [self._to_device(b, a) for b, a in zip(plan.inputs, arguments, strict=False)]
        results = self.run_plan(plan, [*given, *captured], symbols, stopwatch)
        return [self._to_host(b, r) for b, r in zip(plan.outputs, results, strict=True)]

    def run_plan(
        self,
        plan: Plan,
        inputs: Sequence[Any],
        outer: Mapping[str, int],
        stopwatch: Stopwatch | None = None,
    ) -> list[Any]:
        """The outputs, on the device. They share no memory with anything."""
        values = dict(zip(plan.inputs, inputs, strict=True))
        symbols = dict(outer)
        if plan is not self.plan:  # A region's arguments come from a kernel that nothing checks.
            lect.match_shapes({str(k): b.type for k, b in enumerate(plan.inputs)}, inputs, symbols)
        fresh: set[Buffer] = set()
        for step in plan.steps:
            if isinstance(step, Segment):
                results = self._run_segment(step, values, symbols, stopwatch)
                fresh.update(step.outputs)
            else:
                results = self._run_host_step(step, values, symbols, stopwatch)
            values.update(zip(step.outputs, results, strict=True))
            for buffer in self._dying[step]:
                del values[buffer]
        outputs = []
        for buffer in plan.outputs:
            value = self._value(buffer, values)
            is_shared = _is_tensor(buffer) and buffer not in fresh
            outputs.append(self.backend.copy(value) if is_shared else value)
            fresh.discard(buffer)
        return outputs

    def _run_segment(
        self,
        segment: Segment,
        values: Mapping[Buffer, Any],
        symbols: dict[str, int],
        stopwatch: Stopwatch | None,
    ) -> Sequence[Any]:
        runner, inputs = self.runners[segment], [values[b] for b in segment.inputs]
        if stopwatch is None:
            return runner(inputs, symbols)
        results, seconds = self.backend.profile(runner, inputs, symbols)
        stopwatch.record(segment, symbols, seconds)
        return results

    def _run_host_step(
        self,
        step: HostStep,
        values: Mapping[Buffer, Any],
        symbols: dict[str, int],
        stopwatch: Stopwatch | None,
    ) -> list[Any]:
        op, kernel = step.node.op, step.node.host_kernel
        assert kernel is not None
        regions = []
        for region, plan in zip(op.regions, step.regions, strict=True):
            captured = [self._value(buffer, values) for buffer in (plan.captured if plan else ())]
            run = functools.partial(self.run_on_host, plan, symbols, captured, stopwatch=stopwatch)  # type: ignore[arg-type]
            regions.append(lect.HostRegion(region, symbols, run))
        operands = [
            b.constant.value if b.constant else self._to_host(b, self._value(b, values))
            for b in step.inputs[: len(op.operands)]
        ]
        start = stopwatch.unrecorded() if stopwatch else 0.0
        try:
            results = lect.run_on_host(op, kernel, operands, symbols, regions)
        except lect.LectError as error:
            if error.location:
                raise
            raise step.node.source.error(error.message, lect.LectError) from error.__cause__
        if stopwatch:
            stopwatch.record(step, symbols, [stopwatch.unrecorded() - start])
        return [self._to_device(b, r) for b, r in zip(step.outputs, results, strict=True)]

    def _value(self, buffer: Buffer, values: Mapping[Buffer, Any]) -> Any:
        if buffer.constant:
            return self._to_device(buffer, buffer.constant.value)
        return buffer.data if buffer.is_static else values[buffer]

    def _to_device(self, buffer: Buffer, value: Any) -> Any:
        return self.backend.to_device(value) if _is_tensor(buffer) else value

    def _to_host(self, buffer: Buffer, value: Any) -> Any:
        return self.backend.to_host(value) if _is_tensor(buffer) else value


def _is_tensor(buffer: Buffer) -> bool:
    return isinstance(buffer.type, lect.ShapedType)


def _read_by_calls(plan: Plan) -> Iterator[Buffer]:
    yield from plan.outputs
    for step in plan.steps:
        for reader in step.launches if isinstance(step, Segment) else [step]:
            yield from reader.inputs


def _last_uses(plan: Plan) -> dict[Segment | HostStep, set[Buffer]]:
    """The values that each step is the last to need."""
    alive, dying = set(plan.outputs), {}
    for step in reversed(plan.steps):
        used = {b for b in (*step.inputs, *step.outputs) if not b.is_static and not b.constant}
        dying[step] = used - alive
        alive |= used
    return dying
