"""A plan, loaded by a backend that knows the device."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import lect
from lect import LectError, Operation, Value
from lect_kernel.compiler.backend import Backend
from lect_kernel.compiler.bufferize.accessors import Plan, Segment
from lect_kernel.compiler.bufferize.bodies import Body
from lect_kernel.compiler.functions import constant_of
from lect_kernel.compiler.pipeline import make_plan
from lect_kernel.runtime.budget import check_setups
from lect_kernel.runtime.driver import Driver, Held
from lect_kernel.runtime.inspection import Inspection, Stopwatch, expanded_weights
from lect_kernel.runtime.state import PlanState, StateLayout


class PlanExecutable(lect.Executable):
    """`data` holds the static values that segments read: constants, and the results of setups."""

    def __init__(self, program: lect.Program | Plan, backend: Backend) -> None:
        self.plan = plan = program if isinstance(program, Plan) else make_plan(program, backend)
        super().__init__(plan.program)  # The source may be unparsed.
        self.layout = StateLayout(plan, backend)
        self.inputs, self.outputs = self.layout.inputs, self.layout.outputs
        self.program, self.backend, self.target = plan.source, backend, backend.name
        check_setups(plan)
        self._check_support()
        self.host_ops = tuple({op.attribute("origin").op: None for op in plan.host_ops})
        self._main = Body.of(plan, plan.program.main.block)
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
                for array in lect.files.mapped_weights(v.op for v in setup.statics if v.op):
                    lect.files.release_pages(array)
        read = {value for segment in self.runners for value in segment.statics}
        for value in [value for value in self.data if constant_of(value) and value not in read]:
            del self.data[value]
        self.driver = Driver(self._main, backend, self.runners, self.data)

    def _check_support(self) -> None:
        plan, backend = self.plan, self.backend
        if plan.host_ops and backend.host_step_refusal:
            source = plan.source_of(plan.host_ops[0].attribute("origin"))
            raise source.error(backend.host_step_refusal, LectError)
        for launch in plan.launches:
            if (routine := launch.code.routine) and routine.name not in backend.routines:
                message = f"the target {backend.name} has no routine {routine.name!r}"
                raise launch.sources[0].error(message, LectError)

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
        main = self._main
        if len(main.nodes) == 1 and isinstance(only := main.nodes[0], Segment):
            return only if (only.inputs, only.outputs) == (main.inputs, main.outputs) else None
        return None

    def execute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return self._run_from_host(inputs)

    def execute_in_place(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return self._run_from_host(inputs, is_donated=True)

    def execute_on_device(self, inputs: Sequence[Any], symbols: Mapping[str, int]) -> list[Any]:
        """From the device's tensors, which have been checked, to the device's tensors."""
        return self._run(*self.layout.for_one_call(inputs, symbols))

    def hold_state(self, arrays: Mapping[str, Any]) -> lect.SessionState:
        return PlanState(self.layout, self.run_on_state, arrays)

    def run_on_state(self, arguments: Sequence[Any], symbols: Mapping[str, int]) -> Sequence[Any]:
        """From the plan's own arguments, of which it takes over the state, to its results."""
        if self._whole_segment:
            return self.runners[self._whole_segment](arguments, symbols)
        return self._run(arguments, symbols)

    def _run(
        self, arguments: Sequence[Any], symbols: Mapping[str, int], watch: Stopwatch | None = None
    ) -> list[Any]:
        held = [Held(tensor, at in self.layout.donated) for at, tensor in enumerate(arguments)]
        return self.driver.run(held, symbols, watch)

    @functools.cached_property
    def _inspection(self) -> Inspection:
        return Inspection(self.plan, self._main, self.backend)

    @property
    def steps(self) -> Sequence[lect.Step]:
        return self._inspection.steps

    @property
    def expanded_weights(self) -> Sequence[lect.ExpandedWeights]:
        return expanded_weights(self.plan)

    def profile(
        self, inputs: Sequence[Any] | Mapping[str, Any]
    ) -> Mapping[lect.Step, lect.StepCost]:
        self._run_from_host(inputs, stopwatch := Stopwatch())
        return self._inspection.costs(stopwatch)

    def _run_from_host(
        self,
        inputs: Sequence[Any] | Mapping[str, Any],
        stopwatch: Stopwatch | None = None,
        is_donated: bool = False,
    ) -> list[Any]:
        (arrays, symbols), main, driver = self.accept(inputs), self._main, self.driver
        tensors = list(map(driver.to_device, main.inputs, arrays))
        results = self._run(*self.layout.for_one_call(tensors, symbols, is_donated), stopwatch)
        return list(map(driver.to_host, main.outputs, results))
