"""The converter of each ATen op: a function that builds the same computation from lect's ops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

import lect
from lect import Size, Tensor

F = TypeVar("F", bound=Callable[..., Any])

aten, prims = torch.ops.aten, torch.ops.prims

CONVERTERS: dict[Any, Callable[..., Any]] = {}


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
    """Declares a converter, for single overloads or for all those of an op.

    It gets the `ResultType`, then the op's arguments with traced tensors and sizes in them. What it
    gives is cast to torch's dtypes, and may hold None for a result that only training needs.
    It raises a `LectError` to leave the op to torch.
    """

    def register(function: F) -> F:
        CONVERTERS.update(dict.fromkeys(ops, function))
        return function

    return register


def converter_for(op: Any) -> Callable[..., Any] | None:
    return CONVERTERS.get(op) or CONVERTERS.get(getattr(op, "overloadpacket", None))


def as_dtype(value: Any, dtype: Any) -> Tensor:
    """A tensor, a Python number or a size as a tensor of `dtype`. Integers wrap, as in torch."""
    if isinstance(value, (int, float)):
        with np.errstate(all="ignore"):
            return lect.constant(np.asarray(value).astype(dtype))
    return (value if isinstance(value, Tensor) else lect.constant(value)).astype(dtype)
