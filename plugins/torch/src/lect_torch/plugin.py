"""The hooks of the torch plugin."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import lect

LECT_API = 1
LECT_CACHEABLE = True
LECT_REQUIRES = ["nn_ops"]


@lect.hookspec
def lect_torch_converters() -> Mapping[Any, Callable[..., Any]]:  # type: ignore[empty-body]
    """Functions that build ops for a node, by its op, such as `"aten.lgamma.default"`."""


@lect.hookimpl(specname="lect_torch_converters")
def _own_converters() -> Mapping[Any, Callable[..., Any]]:
    from lect_torch.converters import OWN_CONVERTERS

    return OWN_CONVERTERS
