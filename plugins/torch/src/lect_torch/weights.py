"""Compiles a subgraph for the weights that it is called with, and again when they change.

torch hands parameters and buffers to a graph as inputs, and one graph serves every instance of a
module's class. As constants they can be packed once, so each instance gets its own executable.
"""

from __future__ import annotations

import gc
import logging
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import lect
from lect_torch.report import Fallback, Report, record
from lect_torch.snapshots import Snapshot, can_snapshot
from lect_torch.subgraph import Subgraph


@dataclass
class _Specialization:
    """The executable for one set of parameters, with the weights at `frozen` as its constants."""

    executable: lect.Executable
    frozen: dict[int, Snapshot]
    passed: list[int]
    refreshed: set[int]
    """The weights whose change made this executable necessary, until it serves a second call."""
    keep_alive: list[Any] = field(default_factory=list)

    def changed(self, inputs: Sequence[Any]) -> set[int]:
        return {at for at, snapshot in self.frozen.items() if not snapshot.matches(inputs[at])}


class CompiledSubgraph:
    def __init__(
        self,
        subgraph: Subgraph,
        weights: Sequence[int],
        compile: Callable[[lect.Program, torch.device], lect.Executable],
        report: Report | None,
    ) -> None:
        self._subgraph = subgraph
        self._weights = weights
        self._compile = compile
        self._report = report
        self._parameters: list[int] | None = None
        self._specializations: dict[tuple[int, ...], _Specialization] = {}
        self._lock = threading.Lock()
        self._has_failed = False

    def run(self, *inputs: Any) -> Sequence[torch.Tensor]:
        specialization = None if self._has_failed else self._specialize(inputs)
        if specialization is None:
            return self._subgraph.module(*inputs)  # type: ignore[no-any-return]
        return self._subgraph.call(specialization.executable, inputs, specialization.passed)

    def _specialize(self, inputs: Sequence[Any]) -> _Specialization | None:
        if self._parameters is None:
            self._parameters = [
                k for k in self._weights if isinstance(inputs[k], torch.nn.Parameter)
            ]
        key = tuple([id(inputs[at]) for at in self._parameters])
        with self._lock:
            specialization = self._specializations.get(key)
            if specialization is None:
                return self._freeze(key, inputs, self._weights, set())
            if changed := specialization.changed(inputs):
                # What changes before every call, such as a cache, is better off as an input.
                volatile = changed & specialization.refreshed
                frozen = [at for at in specialization.frozen if at not in volatile]
                del self._specializations[key], specialization
                # The old packed copies are in reference cycles, and would pile up.
                gc.collect()
                return self._freeze(key, inputs, frozen, changed)
            specialization.refreshed.clear()
            return specialization

    def _freeze(
        self,
        key: tuple[int, ...],
        inputs: Sequence[Any],
        weights: Sequence[int],
        refreshed: set[int],
    ) -> _Specialization | None:
        constants = {
            at: _read_only(self._subgraph.argument(at, inputs[at]))
            for at in weights
            if can_snapshot(inputs[at])
        }
        frozen = {at: Snapshot(inputs[at], array) for at, array in constants.items()}
        try:
            executable = self._compile(self._subgraph.program(constants), self._subgraph.device)
        except lect.LectError as error:
            self._has_failed = True
            location = error.location or lect.Location()
            record(self._report, Fallback("graph", error.message, location), logging.WARNING)
            return None
        passed = [at for at in self._subgraph.passed if at not in constants]
        specialization = _Specialization(executable, frozen, passed, refreshed)
        specializations = self._specializations
        specialization.keep_alive = [
            *constants.values(),
            *(
                weakref.ref(inputs[at], lambda _: specializations.pop(key, None))
                for at in self._parameters or ()
            ),
        ]
        specializations[key] = specialization
        return specialization


def _read_only(array: Any) -> Any:
    """lect shares the memory of a read-only array, and would copy a writable one."""
    view = array
    while hasattr(view, "flags"):
        view.flags.writeable = False
        view = view.base
    return array
