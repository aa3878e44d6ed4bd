"""The hooks of the integer plugin."""

from __future__ import annotations

import lect

LECT_API = 1
LECT_CACHEABLE = True
LECT_REQUIRES = ["nn_ops"]


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    from lect_integer.exports import IntegerDialect  # From there, so that it has all of its ops.

    return [IntegerDialect]


@lect.hookimpl
def lect_kernels(target: str) -> list[lect.Kernel]:
    if target != "simd":
        return []
    from lect_integer.cpu import KERNELS

    return KERNELS


@lect.hookimpl
def lect_passes() -> list[type[lect.Pass]]:
    from lect_integer.quantize_weights import QuantizeWeights

    return [QuantizeWeights]
