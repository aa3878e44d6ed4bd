"""The rules on numbers in which lect is stricter than NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

import lect

Array: TypeAlias = np.ndarray[Any, Any]


def kernels(functions: Mapping[str, Callable[..., Any]]) -> list[lect.Kernel]:
    """Kernels for the `nn` ops of those names."""
    return [
        lect.Kernel(f"nn.{name}", fn, when=_numpy_can_compute) for name, fn in functions.items()
    ]


def _numpy_can_compute(op: lect.Operation) -> bool:
    """An array does not say how a plugin's type wraps or rounds, so those go by the formula."""
    types = [value.type.element_type for value in (*op.operands, *op.results)]
    if all(element.dialect.name == "builtin" for element in types):
        return True
    return op.definition is not None and op.definition.instance(op).body is None


def is_float(dtype: np.dtype[Any]) -> bool:
    """NumPy files most of the narrow floats under "void"."""
    return dtype.kind in "fV"


def wide(x: Array) -> Array:
    """Floats as float64, and complex numbers as complex128."""
    if x.dtype.kind in "biu":
        return x
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64, copy=False)


def converted(values: Any, dtype: np.dtype[Any]) -> Array:
    """The nearest values of `dtype`. From float to integer they saturate, and NaN gives 0."""
    x = np.asarray(values)
    if x.dtype == dtype:
        return x
    if dtype.kind in "bc":
        return wide(x).astype(dtype)
    x = wide(np.asarray(x.real))
    if is_float(dtype):
        return (x if dtype.itemsize >= 4 else _safe_to_round_again(x)).astype(dtype)
    if not is_float(x.dtype):
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    beyond = float(limits.max + 1)
    inside = np.clip(np.nan_to_num(x), float(limits.min), np.nextafter(beyond, 0))
    return np.where(x >= beyond, dtype.type(limits.max), inside.astype(dtype))  # type: ignore[no-any-return]


def _safe_to_round_again(x: Array) -> Array:
    """The neighbouring float32 whose last bit is set, unless x is one: no false tie arises."""
    exact = x.astype(np.float64)
    if x.dtype.kind in "iu" and x.itemsize == 8:  # The same once before, for what float64 lacks.
        odd = x >> 11 << 11 | (x % 2048 != 0).astype(x.dtype) << 11
        exact = np.where(np.abs(exact) < 2.0**53, exact, odd.astype(np.float64))
    near = exact.astype(np.float32)
    other = np.nextafter(near, np.where(exact > near, np.float32(np.inf), np.float32(-np.inf)))
    return np.where((near == exact) | (near.view(np.uint32) & 1 == 1), near, other)


def lowest(dtype: np.dtype[Any]) -> Any:
    return False if dtype.kind == "b" else -np.inf if is_float(dtype) else np.iinfo(dtype).min


def largest(pick: Callable[..., Any], *arrays: Array) -> Array:
    """What `pick` makes of the arrays with `np.maximum`, but with +0 above -0."""
    result = np.asarray(pick(*map(wide, arrays)))
    if is_float(result.dtype) and not result.all():
        saw_plus = pick(*[(wide(x) == 0) & ~np.signbit(wide(x)) for x in arrays])
        result = np.where(result == 0, np.where(saw_plus, 0.0, -0.0), result)
    return converted(result, arrays[0].dtype)


def smallest(pick: Callable[..., Any], *arrays: Array) -> Array:
    """The mirror image of `largest`, for the same `pick`."""
    mirror = np.negative if is_float(arrays[0].dtype) else np.invert
    result = mirror(largest(pick, *[np.asarray(mirror(wide(x))) for x in arrays]))
    return converted(result, arrays[0].dtype)
