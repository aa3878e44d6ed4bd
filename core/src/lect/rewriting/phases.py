"""The names of passes, which rewrites give as their phases."""

from __future__ import annotations

import re

from lect.errors import DeclarationError
from lect.location import caller_location

PHASES = ("convert", "canonicalize", "optimize")
STAGES = ("lower", "fuse", "schedule", "bufferize")
"""The passes of a native target, which passes can join as they do a phase, but rewrites cannot."""


def check_pass_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][\w.-]*", name):
        raise DeclarationError(f"{name!r} cannot be the name of a pass", caller_location())
    # Any name makes a pass, so this slip would only keep a rewrite from ever running.
    if name not in PHASES and (meant := name.lower().replace("ise", "ize")) in PHASES:
        raise DeclarationError(f"the phase {name!r} is spelt {meant!r}", caller_location())
