"""Stand-ins for sizes that only a call gives."""

from __future__ import annotations

from lect import Size, sizes

_TYPICAL_SIZE = 64


def typical(size: Size) -> int:
    """A guess at a size, for choices that affect speed alone."""
    variables = [*sizes.symbols(size), *sizes.indices(size)]
    return sizes.evaluate(size, dict.fromkeys(variables, _TYPICAL_SIZE))
