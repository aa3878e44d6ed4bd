"""The hooks of the integer plugin."""

from __future__ import annotations

import lect

LECT_API = 1
LECT_REQUIRES = ["nn_ops"]


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    from lect_integer.exports import IntegerDialect  # From there, so that it has all of its ops.

    return [IntegerDialect]
