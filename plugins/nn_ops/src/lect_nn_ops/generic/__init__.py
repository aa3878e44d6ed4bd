"""Loop kernels for the `generic` family of targets. A task takes a line, or a sequence."""

import lect
from lect_nn_ops.generic import dynamic, lines, recurrent, slices, suppression

KERNELS: list[lect.Kernel] = [
    *dynamic.KERNELS,
    *lines.KERNELS,
    *recurrent.KERNELS,
    *slices.KERNELS,
    *suppression.KERNELS,
]
