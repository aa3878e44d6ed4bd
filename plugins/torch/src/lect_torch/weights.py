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
from typing import Any, TypeAlias

import torch

import lect
from lect_torch.report import Fallback, Report, record
from lect_torch.subgraph import Subgraph

Stamp: TypeAlias = tuple[int, int]


def _stamp(weight: torch.Tensor) -> Stamp:
    """Assigning to `.data` moves a tensor without counting a version.

    The executable holds on to the old memory, so no other tensor can get its address.
    """
    return weight._version, weight.data_ptr()


@dataclass
class _Instance:
    """The executable for one set of parameters. `stamps` is for the weights at `frozen`."""

    executable: lect.Executable
    frozen: list[int]
    stamps: list[Stamp]
    passed: list[int]
    refreshed: set[int]
    """The weights whose change made this executable necessary, until it serves a second call."""
    held: list[Any] = field(default_factory=list)

    def changed(self, inputs: Sequence[Any]) -> set[int]:
        pairs = zip(self.frozen, self.stamps, strict=True)
        return {at for at, stamp in pairs if _stamp(inputs[at]) != stamp}


class CompiledSubgraph:
    def __init__(
        self,
        subgraph: Subgraph,
        weights: Sequence[int],
        compile: Callable[[lect.Program], lect.Executable],
        report: Report | None,
    ) -> None:
        self._subgraph = subgraph
        self._weights = weights
        self._compile = compile
        self._report = report
        self._parameters: list[int] | None = None
        self._instances: dict[tuple[int, ...], _Instance] = {}
        self._lock = threading.Lock()
        self._has_failed = False

    def run(self, *inputs: Any) -> Sequence[torch.Tensor]:
        instance = None if self._has_failed else self._instance(inputs)
        if instance is None:
            return self._subgraph.module(*inputs)  # type: ignore[no-any-return]
        arrays = [self._subgraph.argument(at, inputs[at]) for at in instance.passed]
        return self._subgraph.results(instance.executable.execute(arrays))

    def _instance(self, inputs: Sequence[Any]) -> _Instance | None:
        if self._parameters is None:
            self._parameters = [
                k for k in self._weights if isinstance(inputs[k], torch.nn.Parameter)
            ]
        key = tuple([id(inputs[at]) for at in self._parameters])
        with self._lock:
            instance = self._instances.get(key)
            if instance is None:
                # An inference tensor counts no versions, so nothing would say that it changed.
                frozen = [at for at in self._weights if not inputs[at].is_inference()]
                return self._freeze(key, inputs, frozen, set())
            if changed := instance.changed(inputs):
                # What changes before every call, such as a cache, is better off as an input.
                restless = changed & instance.refreshed
                frozen = [at for at in instance.frozen if at not in restless]
                del self._instances[key], instance
                # The old packed copies hang in cycles, and would pile up between collections.
                gc.collect()
                return self._freeze(key, inputs, frozen, changed)
            instance.refreshed.clear()
            return instance

    def _freeze(
        self, key: tuple[int, ...], inputs: Sequence[Any], frozen: list[int], refreshed: set[int]
    ) -> _Instance | None:
        stamps = [_stamp(inputs[at]) for at in frozen]
        constants = {at: _read_only(self._subgraph.argument(at, inputs[at])) for at in frozen}
        try:
            executable = self._compile(self._subgraph.program(constants))
        except lect.LectError as error:
            self._has_failed = True
            location = error.location or lect.Location()
            record(self._report, Fallback("graph", error.message, location), logging.WARNING)
            return None
        passed = [at for at in self._subgraph.passed if at not in constants]
        instance = _Instance(executable, frozen, stamps, passed, refreshed)
        instances = self._instances
        instance.held = [
            *constants.values(),
            *(
                weakref.ref(inputs[at], lambda _: instances.pop(key, None))
                for at in self._parameters or ()
            ),
        ]
        instances[key] = instance
        return instance


def _read_only(array: Any) -> Any:
    """Which lect shares, where it would copy a writable one."""
    view = array
    while hasattr(view, "flags"):
        view.flags.writeable = False
        view = view.base
    return array
