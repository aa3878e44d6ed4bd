"""NumPy's rules for mixing types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import lect
from lect import Dim, LectError, Tensor
from lect_nn_ops.ops.elementwise import cast
from lect_nn_ops.ops.indexing import concat, from_sizes
from lect_nn_ops.ops.views import broadcast_to, reshape

_PYTHON_NUMBERS = (bool, int, float, complex)


def asarray(value: Any, dtype: Any = None) -> Tensor:
    if isinstance(value, Tensor):
        return value if dtype is None else astype(value, dtype)
    if _holds_tensors(value):
        parts = [reshape(x, shape=(1, *x.shape)) for x in promote(*map(asarray, value))]
        return asarray(concat(*parts), dtype)
    if isinstance(value, (Dim, list, tuple)):
        items = np.array(value, object)
        if any(isinstance(item, Dim) for item in items.flat):
            return asarray(reshape(from_sizes(values=list(items.flat)), shape=items.shape), dtype)
    return lect.constant(value, dtype)


def _holds_tensors(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and any(
        isinstance(item, Tensor) or _holds_tensors(item) for item in value
    )


def astype(x: Tensor, dtype: Any) -> Tensor:
    element = x.ir_context.foundation.element_type(dtype)
    return x if element is x.element_type else cast(x, to=element)


def check_cast(value: Any, dtype: Any, casting: Any) -> None:
    """Refuses a conversion that NumPy's rule `casting` does not allow."""
    if casting == "unsafe":
        return
    wanted = dtype.dtype if isinstance(dtype, lect.ElementType) else np.dtype(dtype)
    if is_weak(value):
        given = np.result_type(wanted, 0 if isinstance(value, Dim) else value)
    else:
        given = value.dtype if isinstance(value, Tensor) else np.asarray(value).dtype
    if not np.can_cast(given, wanted, casting):
        raise LectError(f"cannot cast {given} to {wanted} under the rule {casting!r}")


def cast_to(value: Any, dtype: Any, casting: Any) -> Tensor:
    check_cast(value, dtype, casting)
    return asarray(value, dtype) if is_weak(value) else astype(asarray(value), dtype)


def promote_to(operands: Sequence[Any], dtype: Any, casting: Any) -> list[Tensor]:
    """The operands as tensors of `dtype`, or of their common type if that is None."""
    if dtype is not None:
        return [cast_to(value, dtype, casting) for value in operands]
    promoted = promote(*operands)
    if casting in ("no", "equiv"):  # The other rules allow every promotion.
        for value in operands:
            check_cast(value, promoted[0].dtype, casting)
    return promoted


def is_weak(value: Any) -> bool:
    """Python's numbers and sizes take the type of the arrays that they meet."""
    return type(value) in _PYTHON_NUMBERS or isinstance(value, Dim)


def promote(*operands: Any) -> list[Tensor]:
    """The operands as tensors of one element type."""
    items = [value if is_weak(value) else asarray(value) for value in operands]
    elements = list(dict.fromkeys(x.element_type for x in items if isinstance(x, Tensor)))
    if len(elements) == 1 and all(isinstance(x, Tensor) for x in items):
        return items
    weak = [0 if isinstance(value, Dim) else value for value in items if is_weak(value)]
    # A lone type that holds the Python numbers stays, even if NumPy knows nothing of it.
    carrier = elements[0].carrier.dtype if len(elements) == 1 else None
    common: Any
    if carrier is not None and np.result_type(carrier, *weak) == carrier:
        common = elements[0]
    else:
        try:
            common = np.result_type(*[element.dtype for element in elements], *weak)
        except TypeError:
            raise LectError(f"{' and '.join(map(str, elements))} have no common type") from None
    return [asarray(item, common) for item in items]


def promote_for(ufunc: np.ufunc, *operands: Any) -> list[Tensor]:
    """As `promote`, and on to the type in which NumPy computes that ufunc of bools or integers."""
    first = operands[0]
    if isinstance(first, Tensor) and kind_of(first) == "f":
        return promote(*operands)
    items = [value if is_weak(value) else asarray(value) for value in operands]
    if any(kind_of(item) in "fc" for item in items):
        return promote(*items)
    given = [
        x.element_type.carrier.dtype if isinstance(x, Tensor) else _WEAK_INTEGERS[kind_of(x)]
        for x in items
    ]
    try:
        wanted = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))[0]
    except TypeError:
        names = " and ".join(np.dtype(dtype).name for dtype in given)
        raise LectError(f"{ufunc.__name__} is not defined on {names}") from None
    if any(dtype is not int and dtype == wanted for dtype in given):
        return promote(*items)
    return [asarray(item, wanted) for item in items]


_WEAK_INTEGERS: dict[str, Any] = {"b": np.dtype(bool), "i": int}


def kind_of(value: Any) -> str:
    """NumPy's letter for a tensor, a Python number or a size."""
    if isinstance(value, Tensor):
        return value.element_type.kind
    return "i" if isinstance(value, Dim) else np.dtype(type(value)).kind


def filled(shape: Any, value: Any, dtype: Any) -> Tensor:
    return broadcast_to(asarray(value, dtype), shape=shape)
