"""Where an op came from."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from types import FrameType

_LIBRARIES = ("lect.", "numpy.", "contextlib")
_MARK = "__lect_library__"  # A plugin's module sets this to have its ops blamed on its caller.


@dataclass(frozen=True, slots=True)
class Location:
    """A place in a file, a name such as that of an ONNX node, or both. Empty if unknown."""

    file: str = ""
    line: int = 0
    column: int = 0
    name: str = ""

    def __bool__(self) -> bool:
        return bool(self.file or self.name)

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line, self.column) if part)
        if self.name:
            return f"{place} ({self.name})" if place else self.name
        return place or "unknown location"

    def absorbing(self, others: Iterable[Location]) -> Location:
        """For an op that takes the place of others. Only fused locations are kept of those."""
        fused = [other for other in others if isinstance(other, FusedLocation)]
        return FusedLocation.of([self, *fused]) if fused else self


@dataclass(frozen=True, slots=True)
class FusedLocation(Location):
    """MLIR's `fused[...]`. It reads as its first part, and passes hand on all of them."""

    parts: tuple[Location, ...] = ()

    @classmethod
    def of(cls, locations: Iterable[Location]) -> FusedLocation:
        """The parts of fused ones are spliced in, and each part is kept once."""
        nested = [each.parts if isinstance(each, cls) else [each] for each in locations]
        parts = tuple(dict.fromkeys(part for each in nested for part in each))
        first = parts[0] if parts else UNKNOWN
        return cls(first.file, first.line, first.column, first.name, parts)


@dataclass(frozen=True, slots=True)
class ForeignLocation(Location):
    """One of MLIR's richer locations, such as a call site: its first place, and its whole text."""

    text: str = "unknown"


UNKNOWN = Location()

_line = lru_cache(maxsize=1024)(Location)


def is_library(frame: FrameType) -> bool:
    scope = frame.f_globals
    return _MARK in scope or scope.get("__name__", "").startswith(_LIBRARIES)


def caller_frame() -> FrameType | None:
    """The innermost frame of the user's code."""
    frame: FrameType | None = sys._getframe(2)
    while frame and is_library(frame):
        frame = frame.f_back
    return frame


def caller_location(skip: int = 0) -> Location:
    """The line of the user's code that called into lect. `skip` more frames are lect's."""
    frame: FrameType | None = sys._getframe(1 + skip)
    while frame and is_library(frame):  # As in `caller_frame`, but this runs for every op.
        frame = frame.f_back
    return _line(frame.f_code.co_filename, frame.f_lineno) if frame else UNKNOWN
