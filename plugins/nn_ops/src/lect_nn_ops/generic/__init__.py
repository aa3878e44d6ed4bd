"""Loop kernels for the `generic` family of targets. A task takes a line, or a sequence."""

import lect
from lect_nn_ops.generic import lines, recurrent, slices

KERNELS: list[lect.Kernel] = [*lines.KERNELS, *recurrent.KERNELS, *slices.KERNELS]
