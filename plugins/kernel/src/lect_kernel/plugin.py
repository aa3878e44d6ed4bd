"""The hooks of the kernel plugin."""

from __future__ import annotations

import lect
from lect_kernel.evaluation import evaluate
from lect_kernel.language import ops

LECT_API = 1
LECT_REQUIRES = ["builtin"]


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    return [ops.KernelDialect]


@lect.hookimpl
def lect_kernels(target: str) -> list[lect.Kernel]:
    if target != "reference":
        return []
    return [lect.Kernel(ops.compute, evaluate), lect.Kernel(ops.materialize, lambda tensor: tensor)]
