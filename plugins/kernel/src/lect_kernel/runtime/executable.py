"""Runs a plan: its segments through a backend that knows the device, and its host ops by NumPy."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import lect
from lect import LectError, Operation, Value
from lect_kernel.compiler.backend import Backend
from lect_kernel.compiler.bufferize.accessors import Plan, Segment
from lect_kernel.compiler.functions import constant_of, returned
from lect_kernel.compiler.lower.host_kernels import host_kernels
from lect_kernel.compiler.pipeline import make_plan
from lect_kernel.runtime.budget import check_setups
from lect_kernel.runtime.inspection import Inspection, Stopwatch, expanded_weights
from lect_kernel.runtime.state import PlanState, StateLayout


class PlanExecutable(lect.Executable):
    """`data` holds the static values that segments read: constants, and the results of setups."""

    def __init__(self, program: lect.Program | Plan, backend: Backend) -> None:
        self.plan = plan = program if isinstance(program, Plan) else make_plan(program, backend)
        super().__init__(plan.program)  # The source may be unparsed.
        self.layout = StateLayout(plan, backend)
        self.inputs, self.outputs = self.layout.inputs, self.layout.outputs
        self.program, self.backend = plan.source, backend
        check_setups(plan)
        self._check_support()
        self.host_ops = tuple({op.attribute("origin").op: None for op in plan.host_ops})
        self._host_kernels = {op: self._host_kernel(op) for op in plan.host_ops}
        self._main = plan.program.main.block
        self._schedules = {block: self._schedule(block) for block in plan.functions.callers()}
        if mapped := [op for op in plan.lasting_constants if lect.files.mapped_weights([op])]:
            with lect.PassTimer.logged("copying weights"):
                self._detach_weights(mapped)
        segments = list(plan.segments.values())
        self.data: dict[Value, Any] = {
            value: constant.storage
            for segment in segments
            for value in segment.statics
            if (constant := constant_of(value))
        }
        with lect.PassTimer.logged("code generation and linking"):
            self.runners = dict(zip(segments, backend.load(segments, self.data), strict=True))
        with lect.PassTimer.logged("setup"):
            for setup in (segment for segment in segments if segment.is_setup):
                self.data.update(zip(setup.outputs, self.runners.pop(setup)((), {}), strict=True))

    def _check_support(self) -> None:
        plan, backend = self.plan, self.backend
        if plan.host_ops and backend.host_step_refusal:
            source = plan.source_of(plan.host_ops[0].attribute("origin"))
            raise source.error(backend.host_step_refusal, LectError)
        for launch in plan.launches:
            if (routine := launch.code.routine) and routine.name not in backend.routines:
                message = f"the target {backend.name} has no routine {routine.name!r}"
                raise launch.sources[0].error(message, LectError)

    def _host_kernel(self, op: Operation) -> tuple[Operation, lect.Kernel]:
        inner, _ = op.regions[0].block
        kernel = host_kernels(inner, self.backend.name)[op.attribute("kernel")]
        return inner, kernel.prepared_for(inner)

    def _schedule(self, block: lect.Block) -> list[tuple[Operation, list[Value]]]:
        """The ops that each call runs, with the values that each is the last to need."""
        steps, alive = [], set(returned(block))
        for op in reversed(block):
            segment = self.plan.segments.get(op)
            if op in self._host_kernels or (segment and not segment.is_setup):
                used = {*op.operands, *op.results}
                steps.append((op, list(used - alive)))
                alive |= used
        return steps[::-1]

    def _detach_weights(self, constants: Sequence[Operation]) -> None:
        """Copies out of their file the constants that are read after the setup, each once."""
        copies: dict[tuple[lect.Attribute, ...], Operation] = {}
        for op in constants:
            first = copies.setdefault(tuple(op.attributes.values()), op)
            lect.files.detach_weights(first)
            op.attributes = first.attributes
        for op in self.program.walk():  # A pickle holds this program.
            if twin := copies.get(tuple(op.attributes.values())):
                op.attributes = twin.attributes

    @functools.cached_property
    def only_segment(self) -> Segment | None:
        """The segment that takes all inputs and gives all outputs, in order, if there is one."""
        return None if self.state else self._whole_segment

    @functools.cached_property
    def _whole_segment(self) -> Segment | None:
        main, ops = self._main, [op for op, _ in self._schedules[self._main]]
        if len(ops) == 1 and (ops[0].operands, ops[0].results) == (main.arguments, returned(main)):
            return self.plan.segments.get(ops[0])
        return None

    def execute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        arrays, symbols = self.accept(inputs)
        return self._run_from_host(self._main, symbols, [], arrays)

    def execute_on_device(self, inputs: Sequence[Any], symbols: Mapping[str, int]) -> list[Any]:
        """From the device's tensors, which have been checked, to the device's tensors."""
        return self._run(self._main, *self.layout.for_one_call(inputs, symbols), None)

    def hold_state(self, arrays: Mapping[str, Any]) -> lect.SessionState:
        return PlanState(self.layout, self.run_on_state, arrays)

    def run_on_state(self, arguments: Sequence[Any], symbols: Mapping[str, int]) -> Sequence[Any]:
        """From the plan's own arguments, of which it takes over the state, to its results."""
        if self._whole_segment:
            return self.runners[self._whole_segment](arguments, symbols)
        return self._run(self._main, arguments, symbols, None)

    @functools.cached_property
    def _inspection(self) -> Inspection:
        return Inspection(self.plan, self.backend.listings)

    @property
    def steps(self) -> Sequence[lect.Step]:
        return self._inspection.steps

    @property
    def expanded_weights(self) -> Sequence[lect.ExpandedWeights]:
        return expanded_weights(self.plan)

    def profile(
        self, inputs: Sequence[Any] | Mapping[str, Any]
    ) -> Mapping[lect.Step, lect.StepCost]:
        (arrays, symbols), stopwatch = self.accept(inputs), Stopwatch()
        self._run_from_host(self._main, symbols, [], arrays, stopwatch)
        return self._inspection.costs(stopwatch)

    def _run_from_host(
        self,
        block: lect.Block,
        symbols: Mapping[str, int],
        captured: Sequence[Any],
        arguments: Sequence[Any],
        stopwatch: Stopwatch | None = None,
    ) -> list[Any]:
        given = [self._to_device(v, a) for v, a in zip(block.arguments, arguments, strict=False)]
        if block is self._main:
            given, symbols = self.layout.for_one_call(given, symbols)
        results = self._run(block, [*given, *captured], symbols, stopwatch)
        return [self._to_host(v, r) for v, r in zip(returned(block), results, strict=True)]

    def _run(
        self,
        block: lect.Block,
        inputs: Sequence[Any],
        outer: Mapping[str, int],
        stopwatch: Stopwatch | None,
    ) -> list[Any]:
        """The outputs, on the device. They share no memory with anything."""
        values, symbols = dict(zip(block.arguments, inputs, strict=True)), dict(outer)
        if block is not self._main:  # A region's arguments come from a kernel that nothing checks.
            types = {str(at): argument.type for at, argument in enumerate(block.arguments)}
            lect.match_shapes(types, inputs, symbols)
        fresh = {block.arguments[at] for at in self.layout.donated if block is self._main}
        for op, dying in self._schedules[block]:
            if segment := self.plan.segments.get(op):
                for value in {op.operands[at] for at in segment.ties.values()} - fresh:
                    values[value] = self.backend.copy(values[value])
                results = self._run_segment(segment, values, symbols, stopwatch)
                fresh.update(op.results)
            else:
                fresh.difference_update(op.operands)  # Its results may be views of those.
                results = self._run_host_op(op, values, symbols, stopwatch)
            values.update(zip(op.results, results, strict=True))
            for value in dying:
                values.pop(value, None)
        outputs = []
        for value in returned(block):
            tensor = self._device_value(value, values)
            is_shared = _is_tensor(value) and value not in fresh
            outputs.append(self.backend.copy(tensor) if is_shared else tensor)
            fresh.discard(value)
        return outputs

    def _run_segment(
        self,
        segment: Segment,
        values: Mapping[Value, Any],
        symbols: dict[str, int],
        stopwatch: Stopwatch | None,
    ) -> Sequence[Any]:
        runner, inputs = self.runners[segment], [values[value] for value in segment.inputs]
        if stopwatch is None:
            return runner(inputs, symbols)
        results, seconds = self.backend.profile(runner, inputs, symbols)
        stopwatch.record(segment.op, symbols, seconds)
        return results

    def _run_host_op(
        self,
        op: Operation,
        values: Mapping[Value, Any],
        symbols: dict[str, int],
        stopwatch: Stopwatch | None,
    ) -> list[Any]:
        inner, kernel = self._host_kernels[op]
        own = len(inner.operands)
        captured = [self._device_value(value, values) for value in op.operands[own:]]
        bodies = self.plan.functions.bodies(op) or [region.block for region in inner.regions]
        regions = []
        for region, body in zip(inner.regions, bodies, strict=True):
            run = functools.partial(
                self._run_from_host, body, symbols, captured, stopwatch=stopwatch
            )
            regions.append(lect.HostRegion(region, symbols, run))
        operands = [
            value.constant
            if constant_of(value)
            else self._to_host(value, self._device_value(value, values))
            for value in op.operands[:own]
        ]
        start = stopwatch.unrecorded() if stopwatch else 0.0
        try:
            results = lect.run_on_host(inner, kernel, operands, symbols, regions)
        except LectError as error:
            if error.location:
                raise
            source = self.plan.source_of(op.attribute("origin"))
            raise source.error(error.message, LectError) from error.__cause__
        if stopwatch:
            stopwatch.record(op, symbols, [stopwatch.unrecorded() - start])
        return [self._to_device(v, r) for v, r in zip(op.results, results, strict=True)]

    def _device_value(self, value: Value, values: Mapping[Value, Any]) -> Any:
        if value in values:
            return values[value]
        return self._to_device(value, value.constant) if constant_of(value) else self.data[value]

    def _to_device(self, value: Value, array: Any) -> Any:
        return self.backend.to_device(array) if _is_tensor(value) else array

    def _to_host(self, value: Value, tensor: Any) -> Any:
        return self.backend.to_host(tensor) if _is_tensor(value) else tensor


def _is_tensor(value: Value) -> bool:
    return isinstance(value.type, lect.ShapedType)
