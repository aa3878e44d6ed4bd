"""Compares arrays, and says how they differ."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lect.arrays.conversion import Array
from lect.errors import LectError
from lect.execution.target import CompileOptions
from lect.testing.tensors import widen

# As fractions of an output's largest value, by the narrowest float that may be computed in.
_TOLERANCES = {"full": 1e-4, "f16": 1e-2, "bf16": 5e-2, "int8": 5e-2}
_PRECISION_OF_DTYPE = {"float16": "f16", "bfloat16": "bf16"}


class CheckError(LectError, AssertionError):
    """A check of the test kit failed."""


def assert_close(
    actual: Any, expected: Any, *, rtol: float = 1e-5, atol: float = 1e-8, name: str = "the result"
) -> None:
    """Checks that `|actual - expected| <= atol + rtol * |expected|` everywhere.

    Integers, NaN and infinities must agree exactly; with no tolerance, the sign of zero must too.
    """
    __tracebackhide__ = True
    actual, expected = _same_shape(actual, expected, name)
    with np.errstate(all="ignore"):
        distance = np.abs(actual.astype(np.result_type(actual, float)) - expected)
        close = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        if actual.dtype.kind in "fc":
            if rtol or atol:
                close |= np.isfinite(expected) & (distance <= atol + rtol * np.abs(expected))
            else:
                close &= (actual != 0) | (np.signbit(actual.real) == np.signbit(expected.real))
    if not close.all():
        worst = np.unravel_index(np.argmax(np.where(close, -1, distance)), actual.shape)
        raise CheckError(
            f"{name}: {np.count_nonzero(~close)} of {close.size} elements differ "
            f"(rtol {rtol:.3g}, atol {atol:.3g}); the worst, at {[int(i) for i in worst]}, "
            f"is {actual[worst]} where {expected[worst]} was expected"
        )


def relative_error(actual: Any, expected: Any) -> float:
    """The largest difference over the largest finite expected value. NaN if either has a NaN."""
    actual, expected = _same_shape(actual, expected, "the result")
    expected = expected.astype(np.result_type(expected, float))
    with np.errstate(all="ignore"):
        difference = np.where(actual == expected, 0, np.abs(actual - expected)).max(initial=0)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return float(difference / scale) if difference else 0.0


def assert_relative_error(
    actual: Any, expected: Any, bound: float, *, name: str = "the result"
) -> None:
    """Checks that `relative_error` is at most `bound`. A NaN fails."""
    __tracebackhide__ = True
    error = relative_error(*_same_shape(actual, expected, name))
    if math.isnan(error):
        raise CheckError(f"{name} or what was expected of it holds a NaN")
    if error > bound:
        raise CheckError(
            f"{name} is off by {error:.3g} of the largest value, more than {bound:.3g}"
        )


def compare_outputs(
    actual: Mapping[str, Array],
    expected: Mapping[str, Array],
    *,
    precision: str = "full",
    tolerance: float | None = None,
) -> float:
    """Checks a model's outputs against the reference's, and gives the largest `relative_error`.

    `tolerance` is a fraction of each output's largest value; by default it follows from the dtype
    and the precision. Integers, NaN and infinities must agree exactly.
    """
    __tracebackhide__ = True
    errors = [0.0]
    for name, wanted in expected.items():
        stored = _PRECISION_OF_DTYPE.get(wanted.dtype.name, "full")
        default = max(_TOLERANCES[precision], _TOLERANCES[stored])
        wanted = widen(wanted)
        finite = np.isfinite(wanted)
        largest = float(np.abs(wanted[finite]).max(initial=0))
        atol = (default if tolerance is None else tolerance) * largest
        what = f"the output {name!r} against the reference"
        assert_close(actual[name], wanted, rtol=0, atol=atol, name=what)
        errors.append(relative_error(actual[name][finite], wanted[finite]))
    return max(errors)


def round_to_precision(array: Any, precision: str) -> Array:
    """Float32 values, rounded as `lect.compile(precision=...)` may round an op's operands."""
    values = np.array(array, np.float32)
    with np.errstate(over="ignore"):
        match CompileOptions(precision).precision:
            case "f16":
                return values.astype(np.float16).astype(np.float32)
            case "bf16":
                bits = values.view(np.uint32)
                rounded = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000  # Ties go to even.
                return np.where(np.isnan(values), values, rounded.view(np.float32))
    return values


def _same_shape(actual: Any, expected: Any, name: str) -> tuple[Array, Array]:
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        raise CheckError(f"{name} has shape {list(actual.shape)}, not {list(expected.shape)}")
    return widen(actual), widen(expected)
