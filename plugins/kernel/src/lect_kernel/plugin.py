"""The hooks of the kernel plugin."""

from __future__ import annotations

import lect

LECT_API = 1
LECT_CACHEABLE = True
LECT_REQUIRES = ["builtin"]


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    import lect_kernel.language.records  # noqa: F401

    # From these modules, so that each has all of its ops.
    from lect_kernel.compiler.bufferize.plan import PlanDialect
    from lect_kernel.compiler.ops import KernelDialect

    return [KernelDialect, PlanDialect]


@lect.hookimpl
def lect_kernels(target: str) -> list[lect.Kernel]:
    if target != "reference":
        return []
    from lect_kernel.evaluation import evaluate, evaluate_scan
    from lect_kernel.language import ops, records

    return [
        lect.Kernel(ops.compute, evaluate),
        lect.Kernel(ops.scan, evaluate_scan),
        lect.Kernel(ops.materialize, lambda tensor: tensor),
        *records.KERNELS,
    ]
