"""Stand-ins for sizes that only a call gives."""

from __future__ import annotations

from lect import Size, sizes

_TYPICAL_SIZE = 64


def typical(size: Size, each: int = _TYPICAL_SIZE) -> int:
    """A guess at a size, with `each` for every symbol, for choices that affect speed alone."""
    variables = [*sizes.symbols(size), *sizes.indices(size)]
    return sizes.evaluate(size, dict.fromkeys(variables, each))
