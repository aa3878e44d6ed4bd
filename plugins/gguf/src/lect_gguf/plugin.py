"""The hooks of the gguf plugin."""

from __future__ import annotations

import lect

LECT_API = 1
LECT_CACHEABLE = True
LECT_REQUIRES = ["nn_ops"]


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    from lect_gguf.exports import GgufDialect  # From there, so that it has all of its types.

    return [GgufDialect]
