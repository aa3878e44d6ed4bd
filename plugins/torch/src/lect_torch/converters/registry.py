"""The converter of each ATen op: a function that builds the same computation from lect's ops."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

import lect
from lect import Size, Tensor

F = TypeVar("F", bound=Callable[..., Any])

aten, prims = torch.ops.aten, torch.ops.prims

OWN_CONVERTERS: dict[Any, Callable[..., Any]] = {}
CUSTOM_OPS: dict[Any, Callable[..., Any]] = {}
"""The converters of what `custom_op` declares. Like torch's operators, these are the process's."""


@dataclass(frozen=True)
class ResultType:
    """What torch says of an op's first result. It has done all the promotion and shape rules."""

    shape: tuple[Size, ...]
    dtype: np.dtype[Any]

    @property
    def opmath(self) -> np.dtype[Any]:
        """The type that torch computes such a result in: f32 for the narrower floats."""
        return lect.IrContext.instance().foundation.element_type(self.dtype).carrier.dtype


def converts(*ops: Any) -> Callable[[F], F]:
    """Declares one of this plugin's converters, for single overloads or for all those of an op.

    It gets the op's arguments with traced tensors and sizes in them, after the `ResultType` if its
    first parameter is named `result`. What it gives is cast to torch's dtypes, and may hold None
    for a result that only training needs. It raises a `LectError` to leave the op to torch.
    """

    def register(function: F) -> F:
        OWN_CONVERTERS.update(dict.fromkeys(ops, function))
        return function

    return register


def converter_for(op: Any) -> Callable[..., Any] | None:
    """A function of the `ResultType` and the op's arguments."""
    names = str(op), str(getattr(op, "overloadpacket", op))
    layers = _converters(lect.IrContext.instance()).maps
    found = (layer[name] for layer in layers for name in names if name in layer)
    return next(found, CUSTOM_OPS.get(op))


@functools.lru_cache(maxsize=1)
def _converters(ctx: lect.IrContext) -> ChainMap[str, Callable[..., Any]]:
    return ctx.plugins.mapping("lect_torch_converters", _read_entry, OWN_CONVERTERS)


def _read_entry(op: Any, function: Any) -> tuple[str, Callable[..., Any]]:
    name = str(op).replace("::", ".")
    if not re.fullmatch(r"\w+(\.\w+){1,2}", name) or not callable(function):
        raise lect.LectError(
            "lect_torch_converters must map an op such as 'aten.lgamma.default' to a function, "
            f"not {op!r:.60} to {function!r:.60}"
        )
    with contextlib.suppress(ValueError):  # A ufunc may have no signature.
        if next(iter(inspect.signature(function).parameters), None) == "result":
            return name, function
    return name, lambda result, /, *arguments, **keywords: function(*arguments, **keywords)


def as_dtype(value: Any, dtype: Any) -> Tensor:
    """A tensor, a Python number or a size as a tensor of `dtype`. Integers wrap, as in torch."""
    if isinstance(value, (int, float)):
        with np.errstate(all="ignore"):
            return lect.constant(np.asarray(value).astype(dtype))
    return (value if isinstance(value, Tensor) else lect.constant(value)).astype(dtype)
