"""An executable for a program's likely sizes, which compiles another once a call has others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lect.arrays.conversion import Array, match_shapes
from lect.errors import InputError
from lect.execution.executable import Executable
from lect.execution.session import SessionState
from lect.execution.steps import ExpandedWeights, Step, StepCost
from lect.program import Program


class SpeculativeExecutable(Executable):
    """All that it tells of itself, such as `steps`, is of the `likely` one. Sessions run that."""

    def __init__(
        self, likely: Executable, original: Program, compile: Callable[[Program], Executable]
    ) -> None:
        super().__init__(original)
        self._likely, self._original, self._compile = likely, original, compile
        self.program, self.host_ops = likely.program, likely.host_ops
        self.threads, self.target = likely.threads, likely.target

    @functools.cached_property
    def _general(self) -> Executable:
        program = self._original.clone()
        program.expect_sizes({})
        return self._compile(program)

    def _for(self, inputs: Sequence[Any]) -> Executable:
        try:
            match_shapes(self._likely.inputs, inputs)
        except InputError:
            return self._general
        return self._likely

    def execute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        try:
            return self._likely.execute(inputs)
        except InputError:
            arrays = self.accept(inputs)[0]
        return self._for(arrays).execute(arrays)

    def prepare(
        self, inputs: tuple[Array, ...], outputs: tuple[Array, ...], symbols: Mapping[str, int]
    ) -> Callable[[], None]:
        return self._for(inputs).bind(inputs, outputs).run

    def hold_state(self, arrays: Mapping[str, Array]) -> SessionState:
        return self._likely.hold_state(arrays)

    def profile(self, inputs: Sequence[Any] | Mapping[str, Any]) -> Mapping[Step, StepCost]:
        return self._for(self.accept(inputs)[0]).profile(inputs)

    @property
    def steps(self) -> Sequence[Step]:
        return self._likely.steps

    @property
    def expanded_weights(self) -> Sequence[ExpandedWeights]:
        return self._likely.expanded_weights
