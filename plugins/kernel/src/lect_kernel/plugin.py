"""The hooks of the kernel plugin."""

from __future__ import annotations

import lect

LECT_API = 1
LECT_REQUIRES = ["builtin"]


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    from lect_kernel.language import ops

    return [ops.KernelDialect]


@lect.hookimpl
def lect_kernels(target: str) -> list[lect.Kernel]:
    if target != "reference":
        return []
    from lect_kernel.evaluation import evaluate
    from lect_kernel.language import ops

    return [lect.Kernel(ops.compute, evaluate), lect.Kernel(ops.materialize, lambda tensor: tensor)]
