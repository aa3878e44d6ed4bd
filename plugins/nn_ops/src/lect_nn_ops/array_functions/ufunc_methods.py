"""What all ufuncs share: the keywords of a call, and the method `outer`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lect import LectError, Tensor
from lect_nn_ops.array_functions.promotion import asarray, promote_to


def of(functions: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """The call and the methods of each ufunc in `functions`, which take only operands."""
    calls = {f: with_keywords(f, call) for f, call in functions.items() if isinstance(f, np.ufunc)}
    binary = [ufunc for ufunc in calls if ufunc.nin == 2 and not ufunc.signature]
    return {**{ufunc.outer: _outer(calls[ufunc]) for ufunc in binary}, **calls}


def with_keywords(ufunc: np.ufunc, call: Callable[..., Any]) -> Callable[..., Any]:
    is_predicate = all(loop[-1] in "?O" for loop in ufunc.types)

    def function(
        *operands: Any,
        where: Any = True,
        casting: Any = "same_kind",
        order: Any = "K",
        dtype: Any = None,
        subok: bool = True,
    ) -> Any:
        if where is not True:
            raise LectError(f"{ufunc.__name__} cannot be traced with where=; use np.where")
        loop_type = None if is_predicate else dtype
        if loop_type is not None or casting in ("no", "equiv"):
            operands = tuple(promote_to(operands, loop_type, casting))
        result = call(*operands)
        first: Tensor = result[0] if isinstance(result, tuple) else result
        if dtype is not None and first.dtype != dtype:
            raise LectError(f"{ufunc.__name__} cannot give {np.dtype(dtype)}")
        return result

    return function


def _outer(call: Callable[..., Any]) -> Callable[..., Any]:
    def outer(a: Any, b: Any, **keywords: Any) -> Any:
        a, b = asarray(a), asarray(b)
        return call(a.reshape(*a.shape, *[1] * b.ndim), b, **keywords)

    return outer
