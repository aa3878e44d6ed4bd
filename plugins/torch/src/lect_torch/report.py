"""What lect compiled of a model, and what it left to torch."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import dataclass, field

import lect

_log = logging.getLogger("lect.torch")


@dataclass(frozen=True)
class Fallback:
    """Something that torch runs itself: an ATen op by name, or a whole "graph"."""

    what: str
    reason: str
    location: lect.Location

    def __str__(self) -> str:
        return f"{self.location}: {self.what} stays with torch: {self.reason}"


@dataclass(eq=False)
class Report:
    """Give one as `torch.compile(..., options={"report": report})`, and calls fill it in.

    `programs` holds each subgraph of the model that lect compiled, with its weights as inputs.
    """

    programs: list[lect.Program] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)

    def __str__(self) -> str:
        ops = sum(map(len, self.programs))
        lines = [f"lect compiled {ops} ops in {len(self.programs)} program(s)"]
        for fallback, count in Counter(self.fallbacks).items():
            lines.append(f"{fallback} ({count} times)" if count > 1 else str(fallback))
        return "\n".join(lines if self.fallbacks else [*lines, "nothing stays with torch"])


def record(report: Report | None, fallback: Fallback, level: int = logging.INFO) -> None:
    _log.log(level, "%s", fallback)
    if report is not None:
        report.fallbacks.append(fallback)
