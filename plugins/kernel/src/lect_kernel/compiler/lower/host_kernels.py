"""Names for NumPy kernels, by which a `kernel.host` says which one was chosen."""

from __future__ import annotations

import lect


def host_kernels(op: lect.Operation, target: str) -> dict[str, lect.Kernel]:
    """The target's kernels for the op, then the reference's. A repeated name gets a prime."""
    named: dict[str, lect.Kernel] = {}
    for table in op.ir_context.kernels(target), op.ir_context.kernels("reference"):
        for kernel in table.candidates(op.name):
            name = str(kernel)
            while name in named:
                name += "'"
            named[name] = kernel
    return named
