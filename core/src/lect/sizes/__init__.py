"""Sizes as expressions.

A `Size` is an `int` or a `Dim`: symbols under `+ - * // % min max`, kept in a canonical form, so
that sizes which are equal by algebra are equal in Python. The same expressions are the indices of
kernels, where a symbol also knows the bound that it stays below.
"""

from lect.sizes.algebra import (
    evaluate,
    flat_index,
    interpret,
    maximum,
    minimum,
    product,
    split,
    substitute,
    symbols,
)
from lect.sizes.bounds import nonnegative
from lect.sizes.polynomial import Dim, Size, fresh, symbol
from lect.sizes.syntax import parse

__all__ = [
    "Dim",
    "Size",
    "evaluate",
    "flat_index",
    "fresh",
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
