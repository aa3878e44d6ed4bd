"""Sizes as expressions.

A `Size` is an `int` or a `Dim`: symbols under `+ - * // % min max`, kept in a canonical form, so
that sizes which are equal by algebra are equal in Python. The same expressions address memory in
kernels, where they also hold loop indices, each of which knows the bound that it stays below.
"""

from lect.sizes.algebra import (
    evaluate,
    flat_index,
    indices,
    interpret,
    maximum,
    minimum,
    product,
    split,
    substitute,
    symbols,
)
from lect.sizes.bounds import nonnegative
from lect.sizes.polynomial import Dim, Index, Size, fresh, symbol
from lect.sizes.syntax import parse

__all__ = [
    "Dim",
    "Index",
    "Size",
    "evaluate",
    "flat_index",
    "fresh",
    "indices",
    "interpret",
    "maximum",
    "minimum",
    "nonnegative",
    "parse",
    "product",
    "split",
    "substitute",
    "symbol",
    "symbols",
]
