"""`TABLE[code]`, for a NumPy array and a traced index.

NumPy gives an index no way to take over `ndarray.__getitem__`, so only the array can. A function is
first traced as it is. If NumPy then asks for the elements of a traced value, it is traced again, as
a copy in which the arrays that it captures are `LookupTable`s. Nothing of the caller's is changed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from lect.errors import UnknownElementsError
from lect.tracing.substitution import Substitution, package_of
from lect.tracing.tensor import Tensor, constant

T = TypeVar("T")


class LookupTable(np.ndarray[Any, Any]):
    """An array that also takes traced indices: `array.view(LookupTable)`."""

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, Tensor) or hasattr(part, "__lect_index__") for part in parts):
            return constant(self.view(np.ndarray))[key]
        return super().__getitem__(key)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # NumPy would keep the result of a reduction as an array of rank 0 for a subclass.
        return array[()] if return_scalar else array.view(LookupTable)


def with_lookup_tables(function: Any, trace: Callable[[Any], T]) -> T:
    """`trace(function)`, where `function` may index the arrays that it captures by traced values.

    `trace` may be called twice, and must start afresh each time.
    """
    try:
        return trace(function)
    except UnknownElementsError:
        twin = _with_tables(function)
        if twin is function:
            raise
    return trace(twin)


def _with_tables(function: Any) -> Any:
    def as_table(path: object, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        return array.view(LookupTable) if type(array) in (np.ndarray, np.memmap) else array

    return Substitution.settled(function, as_table, set(), package_of(function))
