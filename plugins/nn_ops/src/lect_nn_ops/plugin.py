"""The hooks of the nn_ops plugin."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import lect

LECT_API = 1
LECT_CACHEABLE = True
LECT_REQUIRES = ["kernel"]

_KERNEL_PACKAGES = {
    "reference": "lect_nn_ops.reference",
    "generic": "lect_nn_ops.generic",
    "simd": "lect_nn_ops.cpu",
    "cuda": "lect_nn_ops.cuda",
}


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    from lect_nn_ops.exports import NnDialect  # From there, so that it has all of its ops.

    return [NnDialect]


@lect.hookimpl
def lect_array_functions() -> dict[Any, Callable[..., Any]]:
    from lect_nn_ops.array_functions import ARRAY_FUNCTIONS
    from lect_nn_ops.ops.layouts import convert_layout

    return {**ARRAY_FUNCTIONS, lect.expr.convert_layout: convert_layout}


@lect.hookimpl
def lect_passes() -> list[type[lect.Pass]]:
    from lect_nn_ops.cpu.convolution.layout import ChannelsLast
    from lect_nn_ops.rewrites.value_ranges import FoldValueRanges

    return [ChannelsLast, FoldValueRanges]


@lect.hookimpl
def lect_kernels(target: str) -> list[lect.Kernel]:
    if target not in _KERNEL_PACKAGES:
        return []
    kernels: list[lect.Kernel] = importlib.import_module(_KERNEL_PACKAGES[target]).KERNELS
    return kernels


@lect.hookimpl
def lect_conformance() -> dict[str, Callable[..., None]]:
    from lect_nn_ops.conformance import CHECKS

    return CHECKS
