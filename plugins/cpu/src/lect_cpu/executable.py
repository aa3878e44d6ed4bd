"""The CPU's executable. A plan that is one native call runs with as little Python as possible."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn

from numpy import ndarray

import lect
from lect_cpu.allocation import Array
from lect_cpu.backend import CpuBackend
from lect_cpu.segment import Arena, SegmentRunner
from lect_kernel.targets import Plan, PlanExecutable, SubplanRunner


def _layouts(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Arrays that are laid out like some which were accepted before need no second look."""
    return tuple([(a.dtype, a.shape, a.strides) if type(a) is ndarray else None for a in inputs])


class CpuExecutable(PlanExecutable):
    def __init__(self, program: lect.Program | Plan, backend: CpuBackend) -> None:
        super().__init__(program, backend)
        self.threads = backend.threads
        self._only: SegmentRunner | None = None
        takes_any_values = all(
            isinstance(t, lect.ShapedType)
            and type(t.element_type).check_values is lect.ElementType.check_values
            for t in self.inputs.values()
        )
        runner = self.runners[self.only_segment] if self.only_segment else None
        if takes_any_values and isinstance(runner, SegmentRunner):
            self._only = runner
        self._whole = self.driver.whole if takes_any_values and not self.state else None
        self._accepted: dict[Hashable, dict[str, int]] = {}

    def execute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        runner = self._only
        if runner is None:
            return self._run_whole(self._whole, inputs) if self._whole else super().execute(inputs)
        key, arena = _layouts(inputs), runner.take_arena()
        try:
            call = arena.calls.get(key) if key else None
            if call is None:
                arrays, symbols = self.accept(inputs)
                call = runner.call_for(arena, symbols)
                if key and all(a is b for a, b in zip(arrays, inputs, strict=True)):
                    arena.calls[key] = call
                inputs = arrays
            outputs = [make() for make in call.makers]
            if failed := call.frame.run((*inputs, *outputs)):
                runner.fail(call.frame, failed)
            return outputs
        finally:
            runner.idle.append(arena)

    def _run_whole(self, runner: SubplanRunner, inputs: Sequence[Any]) -> Sequence[Any]:
        key = _layouts(inputs)
        if (symbols := self._accepted.get(key)) is None:
            arrays, symbols = self.accept(inputs)
            if all(a is b for a, b in zip(arrays, inputs, strict=True)):
                self._accepted = {key: symbols}
            inputs = arrays
        return runner(inputs, [False] * len(inputs), dict(symbols))

    def prepare(
        self, inputs: tuple[Array, ...], outputs: tuple[Array, ...], symbols: Mapping[str, int]
    ) -> Callable[[], None]:
        runner, arena = self._only, Arena()
        if runner is None:
            return super().prepare(inputs, outputs, symbols)
        frame = runner.call_for(arena, symbols).frame

        def fail(step: int, arena: Arena = arena) -> NoReturn:  # The default keeps the arena alive.
            runner.fail(frame, step)

        return frame.bind((*inputs, *outputs), fail)
