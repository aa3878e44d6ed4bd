"""Loop kernels for the `generic` family of targets. A task takes a line, or a sequence."""

import lect
from lect_nn_ops.generic import dynamic, lines, random, recurrent, slices, suppression, top_k

KERNELS: list[lect.Kernel] = [
    *dynamic.KERNELS,
    *lines.KERNELS,
    *random.KERNELS,
    *recurrent.KERNELS,
    *slices.KERNELS,
    *suppression.KERNELS,
    *top_k.KERNELS,
]
