"""Lets an op that is made of others round once, at its end, and not after every step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from lect import Tensor
from lect_nn_ops.shapes import common_element

F = TypeVar("F", bound=Callable[..., Any])


def widened(x: Tensor) -> Tensor:
    """x in the type that kernels compute it in: f32 for the narrower floats."""
    return x.astype(x.element_type.carrier)


def computed_wide(body: F, kinds: str = "f") -> F:
    """Has an op take operands of one type, widen them for `body`, and narrow its results again."""

    @functools.wraps(body)
    def op(*operands: Tensor | None, **attributes: Any) -> Any:
        element = common_element(*operands, kinds=kinds)
        results = body(*[None if x is None else widened(x) for x in operands], **attributes)
        if isinstance(results, tuple):
            return tuple(result.astype(element) for result in results)
        return results.astype(element)

    return cast(F, op)
