"""How numbers are written. Every one reads back to the same bits."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
from lect import LectError

NUMBER = re.compile(
    r"-?(?:0x[0-9A-Fa-f]{1,999}+|[0-9]{1,999}+(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?)(?![0-9])"
)
SCALAR = re.compile(rf"{NUMBER.pattern}|true|false")
_INTEGER = re.compile(r"-?(?:0x[0-9A-Fa-f]+|[0-9]+)")


def is_integer(text: str) -> bool:
    return _INTEGER.fullmatch(text) is not None


def read_integer(text: str) -> int:
    if not is_integer(text):
        raise LectError(f"expected an integer, not {text}")
    return int(text, 16 if "x" in text else 10)


def fitted(value: int, type: lect.ElementType) -> int:
    """`value` in the range of `type`. As in MLIR, `255 : i8` gives the bits of -1."""
    span = 1 << type.bits
    if not (0 if type.kind == "u" else -span // 2) <= value < span:
        raise LectError(f"{value} does not fit in {type}")
    return value if type.kind == "u" or value < span // 2 else value - span


def read_numbers(texts: Sequence[str], type: lect.ElementType) -> np.ndarray[Any, Any]:
    """The array for the literals of a type that is not complex."""
    if type.kind == "b":
        truths = {"true": True, "1": True, "-1": True, "false": False, "0": False}
        if unknown := set(texts) - truths.keys():
            raise LectError(f"expected true or false, not {min(unknown)}")
        return np.array([truths[text] for text in texts], bool)
    if type.kind != "f":
        return np.array([fitted(read_integer(text), type) for text in texts], type.dtype)
    if "true" in texts or "false" in texts:
        raise LectError(f"expected numbers for {type}")
    array = rounded([0.0 if "x" in text else float(text) for text in texts], type)
    bits = array.view(f"u{array.itemsize}")
    for at, text in enumerate(texts):
        if "x" in text:
            if not 0 <= int(text, 16) < 1 << type.bits or text[0] == "-":
                raise LectError(f"{text} is not the bits of an {type}")
            bits[at] = int(text, 16)
    return array


def rounded(values: Sequence[float], type: lect.ElementType) -> np.ndarray[Any, Any]:
    wide = np.array(values, np.float64)
    with np.errstate(all="ignore"):
        if type.bits > 16 or type.dtype == np.float16:
            return wide.astype(type.dtype)
        # ml_dtypes goes through f32. Rounding to odd on the way keeps that from rounding twice.
        narrow = wide.astype(np.float32)
        inexact = np.isfinite(wide) & (narrow != wide)
        bits = narrow.view(np.uint32) - (inexact & (abs(narrow) > abs(wide))).astype(np.uint32)
        return (bits | inexact).view(np.float32).astype(type.dtype)  # type: ignore[no-any-return]


def spell_number(number: Any) -> str:
    """The literal for a NumPy scalar."""
    kind = number.dtype.kind
    if kind in "biu":
        return str(number).lower()
    if kind == "c":
        return f"({spell_number(number.real)}, {spell_number(number.imag)})"
    with np.errstate(invalid="ignore"):
        value = float(number)
    if not math.isfinite(value):
        return f"0x{int(number.view(f'u{number.itemsize}')):0{2 * number.itemsize}X}"
    text = repr(value)
    if number.itemsize < 8:
        # MLIR reads a decimal as an f64 and then narrows it, which the shortest may not survive.
        short = float(str(number))
        text = repr(short) if number.dtype.type(short) == number else text
    return text if "." in text else text.replace("e", ".0e")
