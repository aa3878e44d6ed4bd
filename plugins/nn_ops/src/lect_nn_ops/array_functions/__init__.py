"""What NumPy's functions do on traced tensors: `nn` ops, with the casts that NumPy would make.

Each takes NumPy's parameters, under NumPy's names and in its order, as far as it supports them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from lect import LectError
from lect_nn_ops.array_functions import arrays, indexing, products, statistics, ufuncs


def _refusing_the_rest(name: str, implementation: Callable[..., Any]) -> Callable[..., Any]:
    def function(*arguments: Any, **keywords: Any) -> Any:
        if keywords.pop("out", None) is not None:
            raise LectError(f"{name} cannot be traced with out=: a traced tensor is never written")
        try:
            return implementation(*arguments, **keywords)
        except TypeError:
            try:
                inspect.signature(implementation).bind(*arguments, **keywords)
            except TypeError as error:
                raise LectError(f"{name} cannot be traced in this form: {error}") from None
            raise

    return function


ARRAY_FUNCTIONS = {
    key: _refusing_the_rest(key.__name__, implementation)
    for module in (arrays, indexing, products, statistics, ufuncs)
    for key, implementation in module.FUNCTIONS.items()
}
