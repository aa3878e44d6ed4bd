"""Observers of a pipeline: timing and dumps."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TextIO

from lect.passes.base import Pass
from lect.program import Program

log = logging.getLogger("lect.timing")


class Instrument:
    """Is told of each pass that `apply_passes` runs."""

    def before(self, step: Pass, program: Program) -> None:
        """Called just before the pass runs."""

    def after(self, step: Pass, program: Program, changed: bool) -> None:
        """Called when the pass has run, before the program is verified."""


class PassTimer(Instrument):
    """Adds up the `seconds` that each pass takes. Printed, it is a table.

    With `logs`, each pass's time also goes to the logger `lect.timing`, at the level INFO.
    """

    def __init__(self, *, logs: bool = False) -> None:
        self._logs = logs
        self.seconds: dict[str, float] = {}
        self._start = 0.0

    def before(self, step: Pass, program: Program) -> None:
        self._start = time.perf_counter()

    def after(self, step: Pass, program: Program, changed: bool) -> None:
        seconds = time.perf_counter() - self._start
        self.seconds[step.name] = self.seconds.get(step.name, 0) + seconds
        if self._logs:
            _log(step.name, seconds)

    @staticmethod
    @contextmanager
    def logged(name: str) -> Iterator[None]:
        """Logs the time of a block as that of a pass is logged."""
        start = time.perf_counter()
        yield
        _log(name, time.perf_counter() - start)

    def __str__(self) -> str:
        total = sum(self.seconds.values())
        rows = [*self.seconds.items(), ("total", total)]
        return "\n".join(f"{s * 1e3:10.2f} ms {s / (total or 1):5.0%}  {name}" for name, s in rows)


def _log(name: str, seconds: float) -> None:
    log.info("%10.2f ms  %s", seconds * 1e3, name)


class IrDump(Instrument):
    """Writes the program after each pass that changes it, or only after the passes in `only`."""

    def __init__(self, file: TextIO | None = None, only: Collection[str] | None = None) -> None:
        self._file = file
        self._only = only

    def after(self, step: Pass, program: Program, changed: bool) -> None:
        if changed if self._only is None else step.name in self._only:
            print(f"// After {step.name}\n{program}", file=self._file or sys.stderr)
