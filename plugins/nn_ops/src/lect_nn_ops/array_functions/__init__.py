"""What NumPy's functions do on traced tensors: `nn` ops, with the casts that NumPy would make.

Each takes NumPy's parameters, under NumPy's names and in its order, as far as it supports them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from lect import LectError
from lect_nn_ops.array_functions import (
    arrays,
    indexing,
    products,
    statistics,
    ufunc_methods,
    ufuncs,
)

_NOT_GIVEN = inspect.signature(np.sum).parameters["keepdims"].default

# What NumPy calls the first parameter, in one function or another.
_FIRST_PARAMETERS = ("a", "A", "arr", "array", "arrays", "ary", "m", "prototype", "tup")


def _with_argument_checks(name: str, implementation: Callable[..., Any]) -> Callable[..., Any]:
    code = implementation.__code__
    positional = code.co_varnames[: code.co_argcount]
    out_at = positional.index("out") if "out" in positional else None

    def function(*arguments: Any, **keywords: Any) -> Any:
        if keywords:
            keywords = {key: value for key, value in keywords.items() if value is not _NOT_GIVEN}
        if not arguments:
            arguments = tuple(keywords.pop(n) for n in _FIRST_PARAMETERS if n in keywords)
        out = keywords.pop("out", None)
        if out_at is not None and out_at < len(arguments):
            out = arguments[out_at]
        if out is not None:
            raise LectError(f"{name} cannot be traced with out=: a traced tensor is never written")
        try:
            return implementation(*arguments, **keywords)
        except TypeError:
            try:
                inspect.signature(implementation).bind(*arguments, **keywords)
            except TypeError as error:
                raise LectError(f"{name} cannot be traced in this form: {error}") from None
            raise

    # A plugin's own version wins, so that tracing one more function here breaks no plugin.
    vars(function)["__lect_default__"] = True
    return function


_FUNCTIONS = {
    key: implementation
    for module in (arrays, indexing, products, statistics, ufuncs)
    for key, implementation in module.FUNCTIONS.items()
}
ARRAY_FUNCTIONS = {
    key: _with_argument_checks(key.__name__, implementation)
    for key, implementation in (_FUNCTIONS | ufunc_methods.of(_FUNCTIONS)).items()
}
